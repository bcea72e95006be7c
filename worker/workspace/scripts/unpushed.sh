# Prints what the files hold beyond the last push. The agent may be at work, so its index is left alone.
set -eu
exec 2>/dev/null
cd "$DIRECTORY"
pushed=$(git merge-base HEAD "refs/remotes/origin/$BRANCH" || git merge-base HEAD "refs/remotes/origin/$BASE")
index=$(mktemp)
trap 'rm -f "$index"' EXIT
cp -p "$(git rev-parse --git-path index)" "$index"
export GIT_INDEX_FILE=$index
git -c core.hooksPath=/dev/null add --all --intent-to-add --ignore-errors || true
git -c core.hooksPath=/dev/null -c core.bigFileThreshold=1m -c core.quotePath=false diff --no-ext-diff --no-textconv \
  --no-color --src-prefix=a/ --dst-prefix=b/ "$pushed" | head -c "$LIMIT"
