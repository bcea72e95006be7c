# GitHub has made signed twins of the pushed commits. The trees are the same, so no file changes.
set -eu
cd "$DIRECTORY"
git merge-base --is-ancestor "$UNSIGNED" HEAD 2>/dev/null || exit 0
git fetch --quiet --no-recurse-submodules origin "+refs/heads/$BRANCH:refs/remotes/origin/$BRANCH"
if [ "$(git rev-parse HEAD)" = "$UNSIGNED" ]; then
  git update-ref -m "signed by GitHub" HEAD "$SIGNED"
else
  git rebase --quiet --autostash --rebase-merges --onto "$SIGNED" "$UNSIGNED"
fi
