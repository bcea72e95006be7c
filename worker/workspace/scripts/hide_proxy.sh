# Tells the programs that download about the proxy, in ways that a project's tests do not inherit.
# $PROXY_EXPORTS sets the variables. $BUNDLE is empty unless Cowhand has authorities of its own to be trusted.
set -eu
mkdir -p "$HOME/.cowhand/bin" "$HOME/.pip"
printf '%s\n' "$PROXY_EXPORTS" >"$HOME/.cowhand/proxy"

cat >"$HOME/.cowhand/shim" <<'SHIM'
#!/bin/bash
# Runs the program that it is named for, with Cowhand's proxy if the command is one that downloads.
name=${0##*/}
downloads=" add ci create dlx download fetch get i info init install lock metadata mod outdated pip python remove
  require restore search show sync tool uninstall up update upgrade view why x "
wants_proxy=
case $name in
curl | wget | apt | apt-get | gem | pipx) wants_proxy=yes ;;
bundle | yarn) [ $# != 0 ] || wants_proxy=yes ;;
esac
for word; do
  case $word in
  run | exec | test | --) break ;;
  *) [[ $downloads != *[[:space:]]"$word"[[:space:]]* ]] || wants_proxy=yes ;;
  esac
done
if [ -n "$wants_proxy" ]; then
  . "${0%/*}/../proxy"
  unset UV_NO_SYNC
fi
while read -r program; do
  [ "$program" -ef "$0" ] || exec "$program" "$@" <&3 3<&-
done 3<&0 < <(type -aP "$name")
echo "$name: command not found" >&2
exit 127
SHIM
chmod +x "$HOME/.cowhand/shim"
for name in apt apt-get bun bundle cargo composer curl dotnet gem go npm pdm pipenv pipx pnpm poetry uv wget yarn; do
  if type -P "$name" >/dev/null; then ln -sf ../shim "$HOME/.cowhand/bin/$name"; fi
done

# pip is as often run as `python -m pip`, which no shim would see.
if [ ! -e "$HOME/.pip/pip.conf" ]; then
  printf '%s\n' '[global]' "proxy = $PROXY" ${BUNDLE:+"cert = $BUNDLE"} >"$HOME/.pip/pip.conf"
fi
# Cargo fetches whatever is missing as it builds or tests.
if type -P cargo >/dev/null && [ ! -e "$HOME/.cargo/config.toml" ]; then
  mkdir -p "$HOME/.cargo"
  printf '%s\n' '[http]' "proxy = '$PROXY'" ${BUNDLE:+"cainfo = '$BUNDLE'"} >"$HOME/.cargo/config.toml"
fi
for hosts in '*.*' '*.*.*' '*.*.*.*'; do
  git config --global "http.https://$hosts.proxy" "$PROXY"
done
