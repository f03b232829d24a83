# The one image of kubectl pg: its programs, and PostgreSQL's client programs for each supported major.
#   docker build -f Containerfile -t REGISTRY/kubectl-pg:0.1.0 .
# To skip the compilation, add --build-context binaries=FOLDER, with Linux builds of the four programs in it.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN RUSTC_WORKSPACE_WRAPPER=/src/release/static-rustc \
    cargo build --release --locked --bin kubectl-pg --bin pg-controller --bin pg-executor --bin pg-instance

FROM scratch AS binaries
COPY --from=build /src/target/release/kubectl-pg /src/target/release/pg-controller /src/target/release/pg-executor \
    /src/target/release/pg-instance /

FROM docker.io/mambaorg/micromamba:2 AS clients
USER root
COPY image/install-clients /install-clients
RUN /install-clients /clients 13 14 15 16 17 18

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp kubectl-pg
COPY --from=clients /clients /usr/lib/postgresql
COPY --from=binaries /kubectl-pg /pg-controller /pg-executor /pg-instance /usr/local/bin/
USER 65532:65532
CMD ["pg-controller"]
