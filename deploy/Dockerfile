# `scripts/release image` builds this, and fills root/ from a release archive. There is no shell in it.
FROM scratch
COPY root /
# A number, or the kubelet cannot verify runAsNonRoot. This user owns no file, and kubewake needs to write none.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/kubewake"]
