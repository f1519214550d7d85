COPYFILE_DISABLE=1 tar --exclude='*.log' --exclude=drafts -czf release.tar.gz site
(sha256sum release.tar.gz || shasum -a 256 release.tar.gz) > release.sha256
