# From the root of the checkout:
#   docker build -f deploy/Dockerfile --target control-plane --build-arg VERSION=VERSION -t REGISTRY/telltale:VERSION .
#   docker build -f deploy/Dockerfile --target proxy --build-arg VERSION=VERSION -t REGISTRY/telltale-proxy:VERSION .

ARG ENVOY_IMAGE=envoyproxy/envoy:v1.40.0

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
# The image allows only its own Go, which may be older than go.mod asks for.
ENV GOTOOLCHAIN=auto
RUN go mod download
COPY cmd cmd
COPY internal internal
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X telltale/internal/cli/command.Version=$VERSION" -o /out/ ./cmd/...

FROM scratch AS control-plane
COPY LICENSE NOTICE /usr/share/doc/telltale/
# For the HTTPS URLs that JWT keys are fetched from.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/telltale /usr/local/bin/telltale
ENV PATH=/usr/local/bin
USER 1337:1337
ENTRYPOINT ["telltale"]

# The agent and Envoy, and iptables for the init container.
FROM $ENVOY_IMAGE AS proxy
COPY LICENSE NOTICE /usr/share/doc/telltale/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates iproute2 iptables && rm -rf /var/lib/apt/lists/*
# Under the name by which pods call it. The whole telltale would serve as well.
COPY --from=build /out/telltale-agent /usr/local/bin/telltale
USER 1337:1337
ENTRYPOINT ["telltale"]
CMD ["agent"]
