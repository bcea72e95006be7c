# Keeps what setup left in the work tree out of the agent's commits, and prints the commit that was set up.
cd "$DIRECTORY" || exit
git ls-files -z --others --exclude-standard --directory --no-empty-directory |
  sed -z 's/[][*?\\ ]/\\&/g; s,^,/,' | tr '\n\0' '?\n' >>.git/info/exclude
git rev-parse HEAD
