package ca

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/records"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/roothint"
	"telltale/test/testbed"
)

const year = 365 * 24 * time.Hour

// renewal is a CA that follows a folder, on the test's own clock. Its certificates last 100 seconds.
type renewal struct {
	*Authority
	t     *testing.T
	dir   string
	state records.Store
}

func startRenewal(t *testing.T, first *testbed.CA) *renewal {
	r := &renewal{t: t, dir: t.TempDir(), state: records.Memory()}
	first.Write(t, r.dir)
	return r.replica()
}

// replica starts another CA on the same folder and state.
func (r renewal) replica() *renewal {
	options := Options{Store: CACerts(r.dir), State: r.state, Lifetime: 100 * time.Second, Log: slog.New(slog.DiscardHandler)}
	r.Authority = must(Open(r.t.Context(), options))
	go r.Follow(r.t.Context())
	return &r
}

// after lets time pass, and checks the names of the signer and of the roots.
func (r *renewal) after(seconds time.Duration, want string) {
	r.t.Helper()
	time.Sleep(seconds * time.Second)
	synctest.Wait()
	keys := r.keys.Load()
	got := keys.signer.path[0].Subject.CommonName + " under"
	for _, root := range keys.roots() {
		got += " " + root.Subject.CommonName
	}
	if got != want {
		r.t.Errorf("got %q, want %q", got, want)
	}
}

func TestARenewalUnderTheSameRootSignsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := testbed.NewCA(t, nil, "root", time.Hour)
		r := startRenewal(t, testbed.NewCA(t, root, "first", time.Hour))
		token := must(r.Latest().NewToken(cart, time.Now().Add(time.Hour)))
		extended := root.Extended(t, year)
		testbed.NewCA(t, extended, "second", year).Write(t, r.dir)
		early := must(must(Load(t.Context(), CACerts(r.dir))).NewToken(cart, time.Now().Add(time.Hour)))
		must(r.VerifyToken(t.Context(), early))
		r.after(2, "second under root")
		must(r.VerifyToken(t.Context(), token))
		if string(r.RootsPEM()) != extended.Cert {
			t.Error("workloads are not given the extended root alone")
		}
	})
}

func TestANewRootIsGivenOutBeforeItSigns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRenewal(t, testbed.NewCA(t, nil, "old", year))
		testbed.NewCA(t, nil, "new", year).Write(t, r.dir)
		r.after(2, "old under new old")
		for hint, want := range map[string]string{"h2": "old", roothint.Of(r.Latest().anchor()): "new"} {
			shown := must(r.certificateFor(&tls.ClientHelloInfo{SupportedProtos: []string{hint}}))
			if got := must(pki.ParseCertificates(pki.EncodeCertificate(shown.Certificate[0])))[0].Issuer.CommonName; got != want {
				t.Errorf("a caller that says %s is shown a certificate from %s", hint, got)
			}
		}
		r = r.replica()
		r.after(74, "old under new old")
		r.after(1, "new under new old")
		if record := must(records.Read(t.Context(), r.state, handoverRecord)); strings.Contains(string(record), "outgoing") {
			t.Error("the old key is still kept")
		}
		r = r.replica()
		r.after(99, "new under new old")
		r.after(1, "new under new")
		if record := must(records.Read(t.Context(), r.state, handoverRecord)); record != nil {
			t.Errorf("the record is still kept: %s", record)
		}
	})
}

func TestANewRootSignsBeforeTheOldOneEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRenewal(t, testbed.NewCA(t, nil, "old", 42*time.Second))
		testbed.NewCA(t, nil, "new", year).Write(t, r.dir)
		r.after(31, "old under new old")
		r.after(1, "new under new old")
		r.after(10, "new under new")
	})
}

func TestARootThatIsTakenBackNeverSigns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := testbed.NewCA(t, nil, "old", year)
		r := startRenewal(t, old)
		testbed.NewCA(t, nil, "wrong", year).Write(t, r.dir)
		r.after(10, "old under wrong old")
		old.Write(t, r.dir)
		r.after(2, "old under old")
	})
}

func TestUnusableFilesKeepTheOldCAAndAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good, other := testbed.NewCA(t, nil, "good", year), testbed.NewCA(t, nil, "other", year)
		r := startRenewal(t, good)
		for want, slip := range map[string]testbed.CA{
			"does not match":   {Cert: other.Cert, Key: good.Key, Root: other.Root},
			"does not lead":    {Cert: other.Cert, Key: other.Key, Root: good.Root},
			"missing or empty": {Cert: good.Cert, Root: good.Root},
			"cut short":        {Cert: good.Cert, Key: good.Key, Root: good.Root + other.Root[:200]},
			"has expired":      *testbed.NewCA(t, nil, "stale", -time.Minute),
		} {
			slip.Write(t, r.dir)
			if r.after(2, "good under good"); !strings.Contains(fmt.Sprint(r.Fault()), want) {
				t.Errorf("the fault is %v, want %q", r.Fault(), want)
			}
			good.Write(t, r.dir)
			if r.after(2, "good under good"); r.Fault() != nil {
				t.Errorf("the fault stays: %v", r.Fault())
			}
		}
	})
}
