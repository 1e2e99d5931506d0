package xds

import (
	"fmt"
	"runtime/debug"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"telltale/internal/envoy/compiled"
)

// writer is the state that one run of write leaves for the next. No two run at once.
type writer struct {
	session        Session // nil until the source has admitted the proxy
	stalled, alarm *time.Timer
	progress       convergence
	unserved       []string // the types that the log has named
}

// write works until the stream has not been woken again. The last run, after the stream's end, cleans up.
func (st *stream) write() {
	for {
		wakeups := st.wakeups.Load()
		if st.ctx.Err() == nil {
			st.run(st.push)
		}
		if st.ctx.Err() != nil {
			st.run(func() error { st.disconnect(); return nil })
			return // wakeups stays above 0, so nothing starts another
		}
		if st.wakeups.CompareAndSwap(wakeups, 0) {
			return
		}
	}
}

func (st *stream) push() error {
	w := &st.writer
	if w.session == nil {
		if err := st.connect(); err != nil {
			return err
		}
	}
	st.passOthers(w)
	if err := st.send(st.takeQuestions()); err != nil {
		return err
	}
	w.progress.begin(st.refresh(w.session))
	responses, next, allSent := st.step()
	if w.progress.allSent = allSent; !next.IsZero() {
		w.alarm.Reset(time.Until(next))
	}
	if err := st.send(responses); err != nil {
		return err
	}
	w.progress.observe(len(responses) > 0, st.server.metrics.convergence)
	return nil
}

func (st *stream) connect() error {
	st.mu.Lock()
	node := st.node
	st.node = nil
	st.mu.Unlock()
	session, err := st.server.source.Connect(st.ctx, node, st.notify)
	if err != nil {
		if _, isStatus := status.FromError(err); !isStatus {
			err = status.Error(codes.InvalidArgument, err.Error())
		}
		return err
	}
	st.writer = writer{session: session, alarm: stoppedTimer(st.wake), stalled: stoppedTimer(func() {
		st.server.metrics.writeTimeouts.Inc()
		st.end(status.Errorf(codes.DeadlineExceeded, "the proxy read nothing for %s", st.server.options.SendTimeout))
	})}
	st.notify()
	st.server.list(st, session)
	return nil
}

func stoppedTimer(f func()) *time.Timer {
	timer := time.AfterFunc(time.Hour, f)
	timer.Stop()
	return timer
}

func (st *stream) disconnect() {
	if w := &st.writer; w.session != nil {
		w.alarm.Stop()
		st.server.unlist(st)
		w.session.Close()
	}
}

func (st *stream) takeQuestions() (questions []*response) {
	st.mu.Lock()
	defer st.mu.Unlock()
	questions, st.questions = st.questions, nil
	return questions
}

// refresh fetches the config if it may have changed, and returns when it did.
func (st *stream) refresh(session Session) (changedAt *time.Time) {
	st.mu.Lock()
	changedAt = st.changedAt.Swap(nil)
	before := st.asked
	for _, t := range askedTypes {
		st.asked[t] = st.seq.subs[t].asked
	}
	asked := st.asked
	fetch := changedAt != nil || asked != before
	st.fetching = fetch
	st.mu.Unlock()
	if !fetch {
		return nil
	}

	for _, t := range askedTypes {
		if asked[t] != before[t] {
			session.Ask(t, asked[t].list())
		}
	}
	config, err := configOf(session)
	if err == nil && len(config.Refused) > 0 {
		st.server.noteFault(st)
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	if err == nil {
		st.seq.latest = config
	} else if st.configErr == nil || st.configErr.Error() != err.Error() {
		st.server.metrics.compileErrors.Inc()
		st.server.log.Error("cannot compile the proxy's config; it keeps what it has", "proxy", st.info.ID, "error", err)
	}
	st.configErr = err
	return changedAt
}

func configOf(session Session) (config *Config, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return session.Config()
}

func (st *stream) step() (responses []*response, next time.Time, allSent bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.hasAsks() {
		return nil, time.Time{}, false // the subscription changed during refresh, which has woken the writer again
	}
	st.fetching = false
	responses, next = st.seq.step(time.Now())
	for _, t := range st.seq.timeouts {
		st.server.metrics.ackTimeouts[t].Inc()
		st.server.log.Warn("the proxy has not answered; going on without",
			"proxy", st.info.ID, "type", t.String(), "waited", st.seq.timing.Patience)
	}
	st.seq.timeouts = nil
	return responses, next, st.seq.stage != warming && st.seq.target == st.seq.latest
}

func (st *stream) send(responses []*response) error {
	stalled := st.writer.stalled
	for _, r := range responses {
		buffers := st.server.shared.encode(r, st.delta)
		size := buffers.Len()
		stalled.Reset(st.server.options.SendTimeout)
		err := st.call.SendMsg(buffers)
		stalled.Stop()
		if err != nil {
			return err
		}
		if r.typ != compiled.NumTypes {
			st.server.metrics.pushes[r.typ].Inc()
			st.server.metrics.sentBytes[r.typ].Add(float64(size))
		}
	}
	return nil
}
