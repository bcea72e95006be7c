"""The headers that Git LFS servers expect."""

LFS_JSON = "application/vnd.git-lfs+json"
AGENT = {"User-Agent": "git-lfs/3.0.0 (cowhand)"}  # GitHub's LFS turns other clients away
HEADERS = AGENT | {"Accept": LFS_JSON, "Content-Type": LFS_JSON}
