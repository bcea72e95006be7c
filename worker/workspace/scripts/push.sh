set -eu
cd "$DIRECTORY"
left=$(git status --short | head -20)
[ -z "$left" ] || printf 'These changes are not committed, so they are left out:\n%s\n' "$left"
if ! git rev-parse --quiet --verify "refs/remotes/origin/$BRANCH" >/dev/null &&
  git merge-base --is-ancestor HEAD "refs/remotes/origin/$BASE"; then
  echo "There is no commit to push. Commit your work first."
  exit 1
fi
git push --quiet origin "HEAD:refs/heads/$BRANCH"
