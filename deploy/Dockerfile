# From the top of the repository: docker build -f deploy/Dockerfile -t kubewake:local .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --bin kubewake

FROM debian:bookworm-slim
# For a webhook whose certificate comes from a public authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/dist/kubewake /usr/local/bin/
# A number, or the kubelet cannot verify runAsNonRoot. This user owns no file, and kubewake needs to write none.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/kubewake"]
