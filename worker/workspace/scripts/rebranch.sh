# A fork's checkpoint was made on the branch of the session that it came from.
set -eu
cd "$DIRECTORY"
[ "$(git symbolic-ref --quiet --short HEAD)" = "$FORKED_FROM" ] || exit 0
git update-ref "refs/heads/$BRANCH" HEAD
git symbolic-ref HEAD "refs/heads/$BRANCH"
