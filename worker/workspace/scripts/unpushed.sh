cd "$DIRECTORY" || exit
git --no-optional-locks status --porcelain | head -1
git rev-list --max-count=1 HEAD --not --remotes
