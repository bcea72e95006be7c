# A checkpoint keeps what this ref points at, wherever the branch goes meanwhile.
cd "$DIRECTORY" && git update-ref refs/cowhand/held "$COMMIT"
