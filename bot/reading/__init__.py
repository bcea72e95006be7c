"""What a session is given to read: threads, images, and the repository's own files."""
