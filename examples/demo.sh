#!/usr/bin/env bash
# Runs examples/shop and examples/warehouse on loopback with real Envoys, and stops all that it started.
# KEEP=1 leaves them running, with some traffic, until Ctrl-C.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/bin:$PATH
TELLTALE_ENVOY=$(scripts/find-envoy)
export TELLTALE_ENVOY

work=$(mktemp -d)
shop=$work/shop
pids=()

finish() {
	local status=$?
	if ((status != 0 && status != 130)); then
		echo "The demo failed. The end of each log:" >&2
		tail -n 15 "$work"/*.log >&2 || true
	fi
	((${#pids[@]} == 0)) || kill "${pids[@]}" 2>/dev/null || true
	wait
	rm -rf "$work"
}
trap finish EXIT
trap 'exit 130' INT TERM

step() { printf '\n== %s\n' "$*"; }
show() { echo "\$ ${*//$work\//}" && "$@"; }
fail() { echo "demo: $*" >&2 && exit 1; }

finds() { # TEXT COMMAND...; fails unless the command exits 1 and says TEXT
	local output status=0
	output=$(show "${@:2}" 2>&1) || status=$?
	echo "${output//$work\//}"
	[[ $status == 1 && $output == *"$1"* ]] || fail "expected exit code 1 and: $1"
}

start() { # LOG COMMAND...
	"${@:2}" >"$work/$1.log" 2>&1 &
	pids+=($!)
}

proxy() { # TYPE NAME SERVICE_ACCOUNT IP LABELS [NAMESPACE]
	telltale token create --state-dir "$work/state" -n "${6:-shop}" --service-account "$3" >"$work/$2.token"
	start "$2" telltale agent "$1" --name "$2" --ip "$4" -l "$5" --interception NONE --concurrency 1 \
		--xds-tls-addr "$xds" --token-file "$work/$2.token" --admin-port 0 --termination-drain 0s
}

split() { # fails unless v1's share of 500 requests is near the percentage given
	local answers v1 v2
	answers=$(curl -sS --noproxy '*' -H 'Host: shop.example' 'http://127.0.7.1:18080/item/[1-500]')
	v1=$(grep -c '^catalog-v1$' <<<"$answers" || true)
	v2=$(grep -c '^catalog-v2$' <<<"$answers" || true)
	echo "500 requests through the gateway: v1 $v1 ($((v1 / 5))%), v2 $v2 ($((v2 / 5))%), failed $((500 - v1 - v2))"
	((v1 + v2 == 500 && v1 / 5 >= $1 - 12 && v1 / 5 <= $1 + 12 && v2 > 0)) || fail "expected about $1% on v1, and no failure"
}

status() { curl -s --noproxy '*' -o /dev/null -w '%{http_code}' -H 'Host: catalog.shop.internal' "$1" || true; }

traffic() { # some of each kind, for the metrics: with mutual TLS and without, refused and failing, and TCP connections that stay open
	local call line
	exec 3<>/dev/tcp/127.0.7.1/18090 4<>/dev/tcp/127.0.7.30/19090 5<>/dev/tcp/127.0.7.30/19190
	trap '' PIPE
	while sleep 0.5; do
		for call in shop.example@1:18080 catalog.shop.internal@20:19080 stock.example@1:18081 stock.example@30:19080 supplier.example@30:19180; do
			curl -s --noproxy '*' --max-time 2 -H "Host: ${call%@*}" "http://127.0.7.${call#*@}/item/[1-3]" >/dev/null || true
		done
		for line in 3 4 5; do
			echo "any news?" >&"$line" && read -r -t 2 -u "$line" || return 0
		done
	done
}

keep_up_traffic() { # an edit may close a connection, or a port
	trap 'kill "$!"; exit' TERM
	while true; do
		traffic &
		wait "$!" || sleep 1
	done
}

metric() { # IP NAME PATTERN; waits for a series, and prints it with a few of its labels
	local series labels='(source_workload|destination_workload|response_code|connection_security_policy)="[^"]*"'
	for _ in {1..150}; do
		if series=$(curl -sS --noproxy '*' "http://$1:15090/stats/prometheus" | grep "^$2{.*$3"); then
			series=${series%%$'\n'*}
			echo "$2{$(grep -oE "$labels" <<<"$series" | paste -sd,)} ${series##* }"
			return
		fi
		sleep 0.2
	done
	fail "$1 has no $2 with $3"
}

step "Start the control plane, a gateway, and the apps behind their sidecars"
cp -r examples/shop "$shop"
cp -r examples/warehouse "$shop/warehouse"
go build -o "$work/app" ./examples/app
start serve telltale serve --config-dir "$shop" --state-dir "$work/state" \
	--xds-addr '' --xds-tls-addr 127.0.0.1:0 --http-addr 127.0.0.1:0
until listening=$(grep -m1 '^listening:' "$work/serve.log"); do
	kill -0 "${pids[0]}" 2>/dev/null || fail "the control plane did not start"
	sleep 0.1
done
xds=$(sed 's/.*xds-tls=\([^ ]*\).*/\1/' <<<"$listening")
server=$(sed 's/.*http=\([^ ]*\).*/\1/' <<<"$listening")
start app-v1 "$work/app" -name catalog-v1 -listen 127.0.7.11:19081
start app-v2 "$work/app" -name catalog-v2 -listen 127.0.7.12:19081
start app-stock "$work/app" -name stock -listen 127.0.7.30:19081 -tcp 127.0.7.30:19091
start app-supplier "$work/app" -name supplier -listen 127.0.7.40:19180 -tcp 127.0.7.40:19190
proxy router ingress ingress 127.0.7.1 istio=ingressgateway
proxy sidecar catalog-v1 catalog 127.0.7.11 app=catalog,version=v1
proxy sidecar catalog-v2 catalog 127.0.7.12 app=catalog,version=v2
proxy sidecar scraper scraper 127.0.7.20 app=scraper
proxy sidecar stock stock 127.0.7.30 app=stock,version=v1 warehouse
for ip in 1 11 12 20 30; do
	telltale agent wait --url "http://127.0.7.$ip:15021/healthz/ready" >/dev/null
done
start traffic keep_up_traffic
split 90

step "Edit the VirtualService to 50/50; nothing restarts"
sed -E 's/weight: [19]0/weight: 50/' examples/shop/routing.yaml >"$shop/routing.yaml"
show telltale wait --server "$server"
split 50
show telltale proxy-status --server "$server"

step "The catalog takes only mutual TLS, and only from the gateway"
[[ $(status http://127.0.7.11:19080/) == 000 ]] || fail "plain text got through"
echo "plain text, straight to its sidecar: connection closed"
[[ $(status http://127.0.7.20:19080/) == 403 ]] || fail "the scraper was not refused"
echo "mutual TLS, from the scraper's sidecar: 403"

step "The same answer from the files alone, with the line behind each step"
finds "no ALLOW rule matches" telltale trace --from scraper.shop http://catalog.shop.internal:19080/ "$shop"

step "Before a deploy: what would this change do to traffic?"
cp -r "$shop" "$work/proposed"
sed 's,sa/ingress,sa/gateway,' "$shop/security.yaml" >"$work/proposed/security.yaml"
finds "now 403" telltale diff "$shop" "$work/proposed"

step "A filter after the router: caught with its line, and never sent"
cp examples/mistakes/late-filter.yaml "$shop"
finds "[filter-after-terminal]" telltale check "$shop"
finds "late-filter.yaml:17" telltale wait --server "$server"
split 50
sed s/INSERT_AFTER/INSERT_BEFORE/ examples/mistakes/late-filter.yaml >"$shop/late-filter.yaml"
telltale wait --server "$server" --drain=false >/dev/null

step "Istio's standard metrics name both ends, and count a connection that is still open"
metric 127.0.7.11 istio_requests_total 'source_workload="ingress"'
metric 127.0.7.20 istio_requests_total 'response_code="403"'
metric 127.0.7.30 istio_tcp_sent_bytes_total 'source_workload="ingress"'

if [[ -z ${KEEP:-} ]]; then
	step "Done. To keep the mesh running and edit it yourself: make demo KEEP=1"
	exit
fi
step "The mesh is running; Ctrl-C stops it. Edit the files in $shop, and try:"
echo "curl -H 'Host: shop.example' http://127.0.7.1:18080/"
echo "open http://$server/ui/ in a browser"
echo "bin/telltale proxy-config routes ingress.shop --server $server"
echo "prometheus --config.file examples/prometheus.yaml --storage.tsdb.path $work/prometheus"
wait
