import tarfile


def unpack(path, folder):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # which Debian 12's Python lacks
        archive.extractall(folder)
