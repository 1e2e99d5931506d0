package gate

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/rollout"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// folder is a gate in front of the real rollout, on synctest's clock.
type folder struct {
	t       *testing.T
	gate    *Gate
	rollout *rollout.Rollout
	state   string
	grace   time.Duration
	log     strings.Builder
	stop    func()
}

func scenario(t *testing.T, story func(*folder), manifests ...string) {
	synctest.Test(t, func(t *testing.T) {
		f := &folder{t: t, state: t.TempDir(), stop: func() {}}
		f.restart(manifests...)
		story(f)
	})
}

func (f *folder) restart(manifests ...string) {
	f.stop()
	options := rollout.Options{StateDir: f.state, Folder: true, Grace: f.grace, Logger: slog.New(slog.DiscardHandler)}
	var err error
	if f.rollout, err = rollout.New(engine.New(mesh.Options{}), options); err != nil {
		f.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(f.t.Context())
	go f.rollout.Run(ctx)
	f.stop = func() { cancel(); synctest.Wait() }
	f.t.Cleanup(f.stop)
	f.gate = New(f.rollout, slog.New(slog.NewTextHandler(&f.log, nil)))
	f.write(manifests...)
}

// write puts each manifest in a file named for its first line, a comment.
func (f *folder) write(manifests ...string) {
	var update resource.Update
	for _, text := range manifests {
		name, _, _ := strings.Cut(strings.TrimPrefix(text, "# "), "\n")
		objects, unreadable := resource.Parse(name, []byte(text), resource.Options{})
		update.Upserts, update.Unreadable = append(update.Upserts, objects...), append(update.Unreadable, unreadable...)
	}
	f.apply(update)
}

// apply does as the server does with a folder's update. The first tells of the saved objects that no file has.
func (f *folder) apply(update resource.Update) {
	if !f.gate.started {
		for _, refs := range f.rollout.Files() {
			update.Deletes = append(update.Deletes, slices.DeleteFunc(refs, func(ref finding.Ref) bool {
				return slices.ContainsFunc(update.Upserts, func(o *resource.Object) bool { return o.Ref == ref })
			})...)
		}
	}
	for f.rollout.Update(f.gate.Review(update)); f.gate.Unsettled(); {
		f.rollout.Update(f.gate.Review(resource.Update{}))
	}
	synctest.Wait()
}

func (f *folder) remove(refs ...finding.Ref) {
	f.apply(resource.Update{Batch: resource.Batch{Deletes: refs}})
}

// expect checks the port of the ServiceEntry in force, which is 0 if there is none, and the kinds that are held.
func (f *folder) expect(port int, held ...string) {
	f.t.Helper()
	inForce := `"number":0`
	if o := f.rollout.LastGood(entryRef); o != nil {
		inForce = string(o.JSON)
	}
	if !strings.Contains(inForce, fmt.Sprintf(`"number":%d`, port)) {
		f.t.Errorf("port %d is not in force: %s", port, inForce)
	}
	var got []string
	for _, h := range f.rollout.Holds() {
		got = append(got, h.Object.Kind)
	}
	if slices.Sort(got); !slices.Equal(got, held) {
		f.t.Errorf("held are %q, want %q", got, held)
	}
}

var (
	entryRef   = finding.Ref{Kind: "ServiceEntry", Namespace: "default", Name: "db"}
	bindingRef = finding.Ref{Kind: "ValidatingAdmissionPolicyBinding", Name: "ports"}
)

func serviceEntry(port int) string {
	return fmt.Sprintf(`# entry.yaml
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: db}
spec: {hosts: [db.example.com], resolution: DNS, ports: [{number: %d, name: tls, protocol: TLS}]}`, port)
}

func policy(name, resources, operations, expression, actions string) string {
	return fmt.Sprintf(`# %[1]s.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: [v1], operations: [%[3]s], resources: [%[2]s]}]}
  validations: [{expression: %[4]q}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [%[5]s], paramRef: {name: limit, parameterNotFoundAction: Deny}}`,
		name, resources, operations, expression, actions)
}

func lowPorts(actions string) string {
	return policy("ports", "serviceentries", "CREATE, UPDATE", "object.spec.ports[0].number <= int(params.data.most)", actions)
}

func limit(most int) string {
	return fmt.Sprintf("# limit.yaml\n{apiVersion: v1, kind: ConfigMap, metadata: {name: limit}, data: {most: '%d'}}", most)
}

func TestADeniedEditLeavesTheLastAdmittedVersion(t *testing.T) {
	scenario(t, func(f *folder) {
		f.expect(0, "ServiceEntry")
		f.write(serviceEntry(443))
		f.expect(443)
		f.write(serviceEntry(5432))
		f.expect(443, "ServiceEntry")
		f.restart(lowPorts("Deny"), limit(1000), serviceEntry(5432))
		f.expect(443, "ServiceEntry")
		f.remove(bindingRef)
		f.expect(5432)
	}, lowPorts("Deny"), limit(1000), serviceEntry(8443))
}

func TestAParamCountsOnlyOnceItIsAdmitted(t *testing.T) {
	scenario(t, func(f *folder) {
		f.write(limit(99999), serviceEntry(5432))
		f.expect(443, "ConfigMap", "ServiceEntry")
		f.write(limit(6000))
		f.expect(5432)
	}, lowPorts("Deny"), policy("limits", "configmaps", "UPDATE", "int(object.data.most) < 9000", "Deny"), limit(1000), serviceEntry(443))
}

func TestABrokenPolicyLeavesTheLastGoodOneOnGuard(t *testing.T) {
	scenario(t, func(f *folder) {
		broken := strings.Replace(lowPorts("Deny"), "<=", "=<", 1)
		f.write(broken, serviceEntry(5432))
		f.expect(443, "ServiceEntry", "ValidatingAdmissionPolicy")
		f.restart(broken, limit(1000), serviceEntry(5432))
		f.expect(443, "ServiceEntry", "ValidatingAdmissionPolicy")
	}, lowPorts("Deny"), limit(1000), serviceEntry(443))
}

func TestAnUpdateIsJudgedAgainstTheVersionInForce(t *testing.T) {
	scenario(t, func(f *folder) {
		f.write(serviceEntry(80))
		f.write(serviceEntry(81))
		f.expect(443, "ServiceEntry")
		f.write(serviceEntry(444))
		f.expect(444)
	}, policy("ports", "serviceentries", "UPDATE", "object.spec.ports[0].number >= oldObject.spec.ports[0].number", "Deny"),
		limit(0), serviceEntry(443))
}

func TestADeniedDeletionKeepsTheObject(t *testing.T) {
	keep := policy("ports", "serviceentries", "DELETE", "false", "Deny")
	scenario(t, func(f *folder) {
		f.remove(entryRef)
		f.expect(443, "ServiceEntry")
		f.restart(keep, limit(0))
		f.expect(443, "ServiceEntry")
		f.remove(bindingRef)
		f.expect(0)
	}, keep, limit(0), serviceEntry(443))
}

func TestAPolicyThatVanishesStaysOnGuardForTheGracePeriod(t *testing.T) {
	scenario(t, func(f *folder) {
		f.grace = time.Minute
		f.restart(lowPorts("Deny"), limit(1000), serviceEntry(5432))
		f.remove(bindingRef)
		f.write(limit(1001))
		f.expect(443, "ServiceEntry", "ValidatingAdmissionPolicyBinding")
		time.Sleep(f.grace)
		synctest.Wait()
		f.write()
		f.expect(5432)
	}, lowPorts("Deny"), limit(1000), serviceEntry(443))
}

func TestWarningsAndAuditRecordsAreLoggedOnce(t *testing.T) {
	scenario(t, func(f *folder) {
		f.write(limit(1001))
		f.expect(5432)
		for _, record := range []string{"admission warning", "admission audit"} {
			if strings.Count(f.log.String(), record+`" object="ServiceEntry default/db" at=entry.yaml:2`) != 1 {
				f.t.Errorf("want one %s in:\n%s", record, &f.log)
			}
		}
	}, lowPorts("Warn, Audit"), limit(1000), serviceEntry(5432))
}
