# Has every commit carry $TRAILERS, while the repository's own hooks and git-lfs's run as they would without us.
set -eu
cd "$DIRECTORY"
ours="$PWD/.git/cowhand"
mkdir -p "$ours/hooks"
printf '%s' "$TRAILERS" >"$ours/trailers"

cat >"$ours/hook" <<'HOOK'
#!/bin/sh
name=${0##*/}
ours=${0%/hooks/*}
if [ "$name" = prepare-commit-msg ]; then  # unlike commit-msg, --no-verify does not skip this one
  # A commit that is being replayed may be somebody else's.
  is_replay() { [ -d "$(git rev-parse --git-path rebase-merge)" ] || [ -e "$(git rev-parse --git-path CHERRY_PICK_HEAD)" ]; }
  is_replay || while IFS= read -r trailer; do
    git interpret-trailers --in-place --no-divider --if-exists addIfDifferent --trailer "$trailer" "$1"
  done <"$ours/trailers"
fi

directory=$(git config --local --no-includes --type=path core.hooksPath) ||
  directory=$(git config --global --type=path core.hooksPath) || directory=${ours%/*}/hooks
theirs=$directory/$name
if [ "$name" = pre-push ] && git config --local filter.lfs.process >/dev/null; then
  refs=$(cat)
  printf '%s\n' "$refs" | git lfs pre-push "$@" || exit
  [ ! -x "$theirs" ] || printf '%s\n' "$refs" | "$theirs" "$@"
  exit
fi
[ ! -x "$theirs" ] || exec "$theirs" "$@"
HOOK
chmod +x "$ours/hook"
for name in pre-commit pre-merge-commit prepare-commit-msg commit-msg post-commit \
  pre-rebase post-rewrite post-checkout post-merge pre-push; do
  [ "$ours/hooks/$name" -ef "$ours/hook" ] || ln -sf ../hook "$ours/hooks/$name"
done

# An include at the end outranks a core.hooksPath that husky or the like sets, before or after this.
if [ ! -e "$ours/config" ]; then
  git config --file "$ours/config" core.hooksPath "$ours/hooks"
  printf '[include]\n\tpath = cowhand/config\n' >>.git/config
fi
