set -eu
git config --global --replace-all safe.directory '*'
git config --global pull.rebase false
git config --global gc.auto 0
git config --global lfs.locksverify false

GIT_LFS_SKIP_SMUDGE=1 git clone --quiet "$BRANCHES" --branch "$DEFAULT_BRANCH" -- "$REMOTE" "$DIRECTORY"
cd "$DIRECTORY"
git remote set-branches origin '*'
mkdir -p .git/info .git/hooks
printf '%s\n' node_modules/ __pycache__/ '*.egg-info/' /target/ .pytest_cache/ .coverage >>.git/info/exclude

# checkout.sh tells the model about whichever of these did not work.
if [ -f .gitmodules ]; then
  # A granted submodule comes through the gateway, however its address is spelt.
  git config --null --file .gitmodules --get-regexp '\.url$' | while IFS=$'\n' read -r -d '' key url; do
    place=$(sed -E 's,^[a-z+]+://,,; s,^[^/]*@,,; s,:[0-9]+/,/,; s,:/?,/,; s,(\.git)?/?$,,' <<<"${url,,}")
    while read -r granted remote; do
      [ "${granted,,}" != "$place" ] || git config "$key" "$remote"
    done <<<"$GRANTED"
  done
  git config --null --file .gitmodules --get-regexp '\.path$' | while IFS=$'\n' read -r -d '' _ path; do
    git submodule --quiet update --init --recursive -- "$path" </dev/null || true
  done
fi
if git grep -q filter=lfs -- ':(glob)**/.gitattributes' && git lfs version >/dev/null 2>&1; then
  git lfs install --local --force >/dev/null
  git lfs pull || true
fi
git status --porcelain >/dev/null
