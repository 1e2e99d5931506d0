package trustdomain

import "time"

const (
	// After a start, agents are given this long to reconnect. They try at least every 5 s.
	reconnectTime = 10 * time.Second
	// A listener may begin to serve a moment after its ACK.
	warmUpTime = 2 * time.Second
)

// Proxy is one connected proxy.
type Proxy struct {
	Name      string
	Connected time.Time
	// UpToDate is set if it has acknowledged the clusters and listeners that are in effect.
	UpToDate bool
}

// proxyWatch finds out when all proxies of this replica accept a new trust domain.
type proxyWatch struct {
	servingSince time.Time
	domain       string // the one that is watched for, since began
	began        time.Time
	// accepting have been up to date at some time since began. In a busy mesh they never all are at once.
	accepting  map[Proxy]bool
	behind     []string
	lastBehind time.Time
}

// observe is called at every step, and reports whether a change to the domain can go ahead.
func (w *proxyWatch) observe(domain string, changing bool, list func() ([]Proxy, bool), now time.Time) bool {
	if domain != w.domain {
		w.domain, w.began, w.accepting, w.lastBehind = domain, now, map[Proxy]bool{}, now
	}
	if !changing && !w.servingSince.IsZero() {
		return false
	}
	proxies, serving := list()
	if !serving {
		return false
	}
	if w.servingSince.IsZero() {
		w.servingSince = now
	}
	w.behind = nil
	for _, p := range proxies {
		switch stream := (Proxy{Name: p.Name, Connected: p.Connected}); {
		case w.accepting[stream]:
		case p.UpToDate:
			w.accepting[stream] = true
		default:
			w.behind, w.lastBehind = append(w.behind, p.Name), now
		}
	}
	// The last ACK may have come as much as a step after a proxy was last seen to be behind.
	return changing && now.Sub(w.servingSince) >= reconnectTime && now.Sub(w.lastBehind) >= stepPause+warmUpTime
}
