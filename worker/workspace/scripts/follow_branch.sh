# Moves the agent's own commits off history that is gone: squashed by a merge, or dropped by a person's forced push.
# Whatever this prints is a note for the model.
set -eu
cd "$DIRECTORY"
[ "$(git symbolic-ref --quiet --short HEAD)" = "$BRANCH" ] && [ ! -e .git/MERGE_HEAD ] || exit 0
tip() { git rev-parse --quiet --verify "refs/remotes/origin/$1" || true; }
contains() { git merge-base --is-ancestor "$2" "$1" 2>/dev/null; }

last_fetched=$(tip "$BRANCH")
git fetch --quiet --prune --no-recurse-submodules origin 2>/dev/null || exit 0
branch=$(tip "$BRANCH")
old=""
if [ -n "$MERGED" ] && { [ -z "$branch" ] || [ "$branch" = "$MERGED" ]; }; then
  onto="origin/$MERGED_INTO"
  why="Your pull request was merged"
  # After a squash the base lacks these commits. After a plain merge, a branch that has moved on is left alone.
  contains HEAD "$onto" && ! { contains HEAD "$MERGED" && ! contains "$onto" "$MERGED"; } && exit 0
  for commit in $MERGED $FORMER_TIPS; do
    if contains HEAD "$commit"; then old=$commit && break; fi
  done
elif [ -n "$branch" ]; then
  onto="origin/$BRANCH"
  why="Somebody has rewritten $BRANCH with a forced push, and what they took out has to stay out"
  for commit in $last_fetched $FORMER_TIPS; do
    if contains HEAD "$commit" && ! contains "$onto" "$commit" && ! contains "origin/$BASE" "$commit"; then
      old=$commit && break
    fi
  done
fi
[ -n "$old" ] || exit 0

if git rebase --quiet --autostash --onto "$onto" "$old" >/dev/null 2>&1; then
  echo "$why. Your branch now starts from $onto, with only your unpushed work on top."
  [ -z "$(git diff --name-only --diff-filter=U)" ] || echo "Your uncommitted changes conflict with it: see git status."
else
  git rebase --abort 2>/dev/null || true
  echo "$why. Your unpushed commits conflict with that. Move them: git rebase --onto $onto ${old:0:12}"
fi
