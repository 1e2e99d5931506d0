package ui_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"telltale/test/testbed"
)

var screenshots = flag.String("screenshots", "", "`folder` in which to save what the browser shows")

// tab is a page in headless Chromium. Its test fails on a script error, a breach of the policy, or a request for anything else.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu         sync.Mutex
	complaints []string
}

// open loads url. The page may ask only for addresses that start with home.
func open(t *testing.T, url, home string) *tab {
	t.Helper()
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]),
		chromedp.ExecPath(testbed.Tool(t, "chromium")), chromedp.StartTimeout(2*time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	quiet := []string{"disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run"}
	for _, name := range quiet {
		options = append(options, chromedp.Flag(name, true))
	}
	ctx, expire := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	b := &tab{t: t}
	var closeTab context.CancelFunc
	b.ctx, closeTab = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) { b.watch(event, home) }))
	t.Cleanup(func() {
		closeTab()
		stop()
		expire()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, complaint := range b.complaints {
			t.Error(complaint)
		}
	})
	b.do(chromedp.EmulateViewport(1360, 860), chromedp.Navigate(url))
	return b
}

func (b *tab) watch(event any, home string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, fmt.Sprintf("script error: %s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
	case *log.EventEntryAdded:
		if e.Entry.Source == "security" {
			b.complaints = append(b.complaints, e.Entry.Text)
		}
	case *network.EventRequestWillBeSent:
		if url := e.Request.URL; !strings.HasPrefix(url, home) && !strings.HasPrefix(url, "data:") {
			b.complaints = append(b.complaints, "asked for "+url)
		}
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testbed.Must(b.t, chromedp.Do(b.ctx, steps...))
}

// click finds an element that nothing covers and clicks it in one turn, so that a live page cannot replace it in between.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.expect(fmt.Sprintf(`((e) => {
		e.scrollIntoView({ block: "nearest" });
		const r = e.getBoundingClientRect();
		if (!e.contains(document.elementFromPoint(r.x + r.width / 2, r.y + r.height / 2))) return "covered";
		e.focus();
		e.click();
		return "clicked";
	})(document.querySelector(%q))`, selector), "clicked")
}

func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// search presses the shortcut and types. KeyEvent would type the slash even though the page cancels it.
func (b *tab) search(words string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent("/", func(key *input.DispatchKeyEventParams) { key.Text, key.UnmodifiedText = "", "" }))
	b.press(words)
}

// expect waits until a JavaScript expression, as a string, is want.
func (b *tab) expect(expression, want string) {
	b.t.Helper()
	b.until(expression, fmt.Sprintf("%q", want), func(got string) bool { return got == want })
}

func (b *tab) until(expression, want string, holds func(string) bool) {
	b.t.Helper()
	testbed.Eventually(b.t, func() error {
		got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		if err == nil && !holds(got) {
			err = fmt.Errorf("%s is %q, want %s", expression, got, want)
		}
		return err
	})
}

// shows waits until the elements that match have each of the texts.
func (b *tab) shows(selector string, texts ...string) {
	b.t.Helper()
	b.until(textOf(selector), fmt.Sprintf("all of %q", texts),
		func(got string) bool {
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got, text) })
		})
}

// lacks checks that the elements that match exist, and waits until they do not have the text.
func (b *tab) lacks(selector, text string) {
	b.t.Helper()
	b.until(textOf(selector), fmt.Sprintf("some text, but not %q", text), func(got string) bool {
		return got != "" && !strings.Contains(got, text)
	})
}

func textOf(selector string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.innerText).join('\\n')", selector)
}

// visit changes the part of the address after the #, as following a link to the same page does.
func (b *tab) visit(fragment string) {
	b.t.Helper()
	b.expect(fmt.Sprintf("location.hash = %q", fragment), fragment)
}

func (b *tab) counts(selector string, want int) {
	b.t.Helper()
	b.expect(fmt.Sprintf("document.querySelectorAll(%q).length", selector), fmt.Sprint(want))
}

func (b *tab) shoot(name string) {
	b.t.Helper()
	if *screenshots != "" {
		image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		testbed.Must(b.t, err)
		testbed.Must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), image, 0o644))
	}
}
