set -eu
cd "$DIRECTORY"
git cat-file -e "$COMMIT^{commit}" 2>/dev/null || exit 3
git push --quiet origin "$COMMIT:refs/heads/$BRANCH"
