# Changes that were left uncommitted go into one more commit, with the branch and the index untouched.
set -eu
cd "$DIRECTORY"
index=$(mktemp)
cp .git/index "$index"
GIT_INDEX_FILE=$index git add -A
tree=$(GIT_INDEX_FILE=$index git write-tree)
rm "$index"
commit=$(git rev-parse HEAD)
[ "$tree" = "$(git rev-parse 'HEAD^{tree}')" ] ||
  commit=$(git commit-tree -p HEAD -m "Keep changes that were left uncommitted" "$tree")
[ -n "$(git rev-list --max-count=1 "$commit" --not "refs/remotes/origin/$DEFAULT_BRANCH")" ] || exit 3
git update-ref refs/handed-back "$commit"
git bundle create --quiet "$BUNDLE" refs/handed-back --not "refs/remotes/origin/$DEFAULT_BRANCH"
