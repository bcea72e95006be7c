set -eu
while read -r ours theirs; do
  [ -z "$ours" ] || git config --global --add "url.$ours.insteadOf" "$theirs"
done <<<"$REWRITES"
git config --global --replace-all safe.directory '*'
git config --global pull.rebase false
git config --global gc.auto 0

GIT_LFS_SKIP_SMUDGE=1 git clone --quiet --branch "$DEFAULT_BRANCH" -- "$REMOTE" "$DIRECTORY"
cd "$DIRECTORY"
mkdir -p .git/info .git/hooks
printf '%s\n' node_modules/ __pycache__/ '*.egg-info/' /target/ .pytest_cache/ >>.git/info/exclude

# checkout.sh tells the model about whichever of these did not work.
[ ! -f .gitmodules ] || git submodule --quiet update --init --recursive || true
if git grep -q filter=lfs -- ':(glob)**/.gitattributes' && git lfs version >/dev/null 2>&1; then
  git lfs install --local >/dev/null
  git config lfs.locksverify false
  git lfs pull || true
fi
git status --porcelain >/dev/null
