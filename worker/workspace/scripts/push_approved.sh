set -eu
cd "$DIRECTORY"
git cat-file -e "$COMMIT^{commit}" 2>/dev/null || exit 3
git push --quiet ${REPLACES:+"--force-with-lease=refs/heads/$BRANCH:$REPLACES"} origin "$COMMIT:refs/heads/$BRANCH"
