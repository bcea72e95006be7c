set -eu
cd "$DIRECTORY"
left=$(git status --short | head -20)
[ -z "$left" ] || printf 'These changes are not committed, so they are left out:\n%s\n' "$left"
if ! git rev-parse --quiet --verify "refs/remotes/origin/$BRANCH" >/dev/null &&
  git merge-base --is-ancestor HEAD "refs/remotes/origin/$BASE"; then
  echo "There is no commit to push. Commit your work first."
  exit 1
fi
# A rewrite that is waiting for approval is sent as it was the first time, so that it is held and not refused.
[ "$(git rev-parse HEAD)" = "$HELD" ] || REPLACES=""
lease=${REPLACES:+--force-with-lease=refs/heads/$BRANCH:$REPLACES}
git push --quiet ${lease:+"$lease"} origin "HEAD:refs/heads/$BRANCH" && exit
if git rev-parse --quiet --verify "refs/remotes/origin/$BRANCH" >/dev/null &&
  ! git merge-base --is-ancestor "refs/remotes/origin/$BRANCH" HEAD; then
  echo "If you have rewritten your own commits on purpose, do not pull: run git push --force-with-lease first."
fi
exit 1
