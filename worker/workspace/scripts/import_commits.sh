set -eu
cd "$DIRECTORY"
git bundle verify --quiet "$BUNDLE" 2>/dev/null || git fetch --quiet --no-recurse-submodules origin
git fetch --quiet --no-recurse-submodules "$BUNDLE" "+refs/handed-back:refs/heads/$NAME"
rm "$BUNDLE"
git log --oneline --max-count=20 "HEAD..refs/heads/$NAME"
