package agreement

import (
	"flag"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"telltale/internal/analysis/validate"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/test/testbed"
)

var (
	mutants = flag.Int("mutants", 200, "how many mutants to try")
	seed    = flag.Uint64("seed", 1, "the seed of the mutants")
)

// judgeSnapshot is Judge and References.Judge for every type.
func judgeSnapshot(c *memo.Ctx, p verdict.Proxy, s compiled.Snapshot) []verdict.Problem {
	var problems []verdict.Problem
	for t, layers := range s {
		problems = append(problems, verdict.Judge(c, p, compiled.Type(t), layers)...)
		problems = append(problems, verdict.ReferencesOf(c, p, layers).Judge(s[compiled.Cluster])...)
	}
	return problems
}

func (j *judge) predict(s compiled.Snapshot) (rejected, unknown []verdict.Problem) {
	proxy := verdict.ProxyOf(&mesh.Proxy{Class: mesh.Class{Build: mesh.Upstream}, Extensions: j.node.GetExtensions()})
	for _, p := range judgeSnapshot(memo.NewGraph().Read(), proxy, s) {
		if p.Outcome == verdict.Rejected {
			rejected = append(rejected, p)
		} else {
			unknown = append(unknown, p)
		}
	}
	return rejected, unknown
}

func describe(problems []verdict.Problem) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, p.Rule+" at "+p.Path+": "+p.Message)
	}
	return strings.Join(lines, "; ")
}

// A case is labelled with the rule that rejects it, or as accepted, unknown or crashes.
func TestEveryRuleAgreesWithEnvoy(t *testing.T) {
	envoy, base := startJudge(t), newSurroundings(t)
	rules, untested := map[string]*verdict.Rule{}, map[string]bool{}
	for _, r := range verdict.Rules() {
		rules[r.ID], untested[r.ID] = r, true
	}
	for _, c := range slices.Concat(readSamples(t, "rules.txt"), readSamples(t, "seeds.txt")) {
		snapshot := base.around(c.place, c.value)
		got := envoy.try(snapshot)
		rejected, unknown := envoy.predict(snapshot)
		delete(untested, c.label)
		if !agreed(c.label, rules[c.label], got, rejected, unknown) {
			t.Errorf("%s: want %s\n envoy: %.400v\n verdict: %s", c.line, c.label, got, describe(rejected))
		}
	}
	if len(untested) > 0 {
		t.Errorf("rules with no case: %v", slices.Sorted(maps.Keys(untested)))
	}
}

func agreed(label string, rule *verdict.Rule, got answer, rejected, unknown []verdict.Problem) bool {
	switch {
	case label == "crashes" || got.crashed:
		return label == "crashes" && got.crashed && len(rejected) > 0
	case label == "accepted":
		return got.refusal == "" && len(rejected) == 0
	case rule == nil:
		return label == "unknown" && len(rejected) == 0 && len(unknown) > 0
	}
	foreseen := rejected
	if rule.Code == finding.EnvoyMayReject {
		foreseen = unknown
	}
	return got.refusal != "" && regexp.MustCompile(rule.Envoy).MatchString(got.refusal) &&
		slices.ContainsFunc(foreseen, func(p verdict.Problem) bool { return p.Rule == rule.ID })
}

func TestMutantsAgreeWithEnvoy(t *testing.T) {
	base := newSurroundings(t)
	agree(t, func(s sample) (compiled.Snapshot, bool) { return base.around(s.place, s.value), true })
}

// agree tries mutants until it has enough that render accepts.
func agree(t *testing.T, render func(sample) (compiled.Snapshot, bool)) {
	envoy, mutator := startJudge(t), newMutator(*seed, readSamples(t, "seeds.txt"))
	score := score{kinds: map[string]int{}, rules: map[string]bool{}}
	for score.cases < *mutants {
		mutant := mutator.next()
		snapshot, ok := render(mutant)
		if !ok {
			score.stopped++
			continue
		}
		confine(t, snapshot)
		got := envoy.try(snapshot)
		rejected, unknown := envoy.predict(snapshot)
		result := score.add(got, len(rejected) > 0, len(unknown) > 0)
		if got.refusal != "" && len(rejected) > 0 {
			score.rules[rejected[0].Rule] = true
		}
		if result == "" {
			continue
		}
		value, _ := protojson.MarshalOptions{UseProtoNames: true}.Marshal(mutant.value) // only for the log
		t.Logf("%s\t%q\t%q\t%s %s", result, got.refusal, describe(slices.Concat(rejected, unknown)), mutant.place, value)
	}
	score.report(t)
}

type score struct {
	stopped                       int // before they reached a proxy, and so not cases
	cases, crashes, falseRefusals int
	rejections, foreseen, unknown int
	easy, easyForeseen            int // rejections for a constraint of the API or a missing extension
	kinds                         map[string]int
	rules                         map[string]bool // that foresaw a rejection
}

// add names the disagreement, if there is one.
func (s *score) add(got answer, rejected, unknown bool) string {
	s.cases++
	switch {
	case got.crashed: // neither accepted nor refused
		s.crashes++
		return "CRASH"
	case got.refusal == "" && rejected:
		s.falseRefusals++
		return "FALSE REFUSAL"
	case got.refusal == "":
		return ""
	}
	s.rejections++
	kind, easy := kindOf(got.refusal), 0
	s.kinds[kind]++
	if kind == brokenConstraint || kind == noSuchExtension {
		easy = 1
	}
	s.easy += easy
	switch {
	case rejected:
		s.foreseen++
		s.easyForeseen += easy
		return ""
	case unknown:
		s.unknown++
		return "UNKNOWN"
	}
	return "MISS"
}

const (
	brokenConstraint = "Proto constraint validation failed"
	noSuchExtension  = "Didn't find a registered"
)

var (
	refusalPrefix = regexp.MustCompile(`^Error adding/updating \w+\(s\) .*?: (error adding listener[^ ]* '.*?':? )?`)
	particulars   = regexp.MustCompile(`'[^']*'|"[^"]*"|named \S*|\S*[^a-zA-Z_ -]\S*`)
)

// kindOf is the first two plain words of Envoy's message. That is rough: it merges some kinds and splits others.
func kindOf(refusal string) string {
	for _, kind := range []string{brokenConstraint, noSuchExtension} {
		if strings.Contains(refusal, kind) {
			return kind
		}
	}
	words := strings.Fields(particulars.ReplaceAllString(refusalPrefix.ReplaceAllString(refusal, ""), ""))
	return strings.ToLower(strings.Join(words[:min(2, len(words))], " "))
}

func (s *score) report(t *testing.T) {
	percent := func(part, whole int) float64 { return 100 * float64(part) / float64(max(whole, 1)) }
	t.Logf("seed %d: %d cases, %d crashes of Envoy, %d false refusals; %d more mutants were not valid EnvoyFilters",
		*seed, s.cases, s.crashes, s.falseRefusals, s.stopped)
	t.Logf("%d rejections of %d kinds: %d foreseen (%.2f%%), %d called unknown, %d missed",
		s.rejections, len(s.kinds), s.foreseen, percent(s.foreseen, s.rejections), s.unknown, s.rejections-s.foreseen-s.unknown)
	t.Logf("beyond constraints and missing extensions: %d rejections, %.2f%% foreseen",
		s.rejections-s.easy, percent(s.foreseen-s.easyForeseen, s.rejections-s.easy))
	t.Logf("%d different rules foresaw them", len(s.rules))
	if s.falseRefusals > 0 {
		t.Error("verdict refused what Envoy accepts")
	}
	// A short run has too few rejections to tell 99% from 97%.
	want, enough := 95.0, s.rejections >= s.cases/10
	if s.cases >= 2000 {
		want, enough = 99, s.rejections >= 500 && min(len(s.kinds), len(s.rules)) >= 25
	}
	if !enough || percent(s.foreseen, s.rejections) < want {
		t.Errorf("want enough rejections, and %v%% of them foreseen", want)
	}
}

func TestValidateModeAgreesWithALiveEnvoy(t *testing.T) {
	envoy, base := startJudge(t), newSurroundings(t)
	for _, c := range readSamples(t, "validate.txt") {
		snapshot := base.around(c.place, c.value)
		live := envoy.try(snapshot)
		got, err := validate.Run(t.Context(), envoy.binary, snapshot)
		testbed.Must(t, err)
		blamed := "accepted"
		if got != nil {
			blamed = got.Resource.Type.String() + "/" + got.Resource.Name
			_, reason, _ := strings.Cut(got.Message, " ")
			noisy := strings.Contains(got.Message, "goo.gle") || strings.Contains(got.Message, "Backtrace")
			if !strings.Contains(live.refusal, reason[:min(len(reason), 20)]) || noisy {
				t.Errorf("%s: validate says %q, and the live Envoy %q", c.line, got.Message, live.refusal)
			}
		}
		if blamed != c.label || (got == nil) != (live.refusal == "") {
			t.Errorf("%s: got %s (%+v), want %s; the live Envoy says %q", c.line, blamed, got, c.label, live.refusal)
		}
	}
}
