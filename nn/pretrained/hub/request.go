package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	maxRedirects = 10
	maxAttempts  = 5
	maxPause     = time.Minute
)

// firstPause comes before the second attempt, and doubles.
var firstPause = 250 * time.Millisecond

var errStalled = errors.New("the hub did not answer")

// client follows no redirect, so that send decides where the token goes.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// address returns the URL of a file. The slashes of a revision are escaped, and those of a name are not.
func (r *Repo) address(revision, name string) string {
	return fmt.Sprintf("%v/%s/resolve/%s/%s", r.endpoint, r.model, url.PathEscape(revision), strings.ReplaceAll(url.PathEscape(name), "%2F", "/"))
}

func (s *settings) isHub(u *url.URL) bool {
	return u.Scheme == s.endpoint.Scheme && strings.EqualFold(u.Host, s.endpoint.Host)
}

// send makes a request and follows its redirects, for as long as visit returns true. The
// token goes only to the hub's own scheme, host and port, and only until a redirect leaves them.
func (s *settings) send(ctx context.Context, method, address string, offset int64, visit func(*http.Response) bool) (*http.Response, error) {
	trusted := true
	for range maxRedirects {
		request, err := http.NewRequestWithContext(ctx, method, address, nil)
		if err != nil {
			return nil, err
		}
		request.Header.Set("User-Agent", "reef")
		request.Header.Set("Accept-Encoding", "identity")
		if offset > 0 {
			request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
		}
		if trusted = trusted && s.isHub(request.URL); trusted && s.token != "" {
			request.Header.Set("Authorization", "Bearer "+s.token)
		}
		response, err := client.Do(request)
		if err != nil {
			return nil, unreachable(request.URL.Host, err)
		}
		next, err := response.Location()
		if follow := visit(response); !follow || err != nil || response.StatusCode/100 != 3 {
			return response, nil
		}
		response.Body.Close()
		address = next.String()
	}
	return nil, fmt.Errorf("the hub redirects more than %d times", maxRedirects)
}

// unreachable words a failed request without its URL, which may be signed.
func unreachable(host string, err error) error {
	err = fmt.Errorf("%s cannot be reached: %w", host, cmp.Or(errors.Unwrap(err), err))
	// With no network or no trust, trying again only delays the message or the cache.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return err
	}
	return transient{error: err}
}

// transient is a failure that may pass.
type transient struct {
	error
	pause    time.Duration // that the server asked for
	advanced bool          // the attempt got further than all before it
}

func (t transient) Unwrap() error { return t.error }

var errNoRevision = errors.New("the model has no such revision")

// refusal words a status that is no success.
func (r *Repo) refusal(response *http.Response) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	said := fmt.Sprintf("%s said %d", response.Request.URL.Host, status)
	if message := response.Header.Get("X-Error-Message"); message != "" {
		said += fmt.Sprintf(" %.200q", message)
	}
	token := "set HF_TOKEN to a token that may read it"
	if r.token != "" {
		token = "check that your token is valid and may read it"
	}
	switch {
	case code == "RevisionNotFound":
		return fmt.Errorf("%w as %q", errNoRevision, r.revision)
	case code == "GatedRepo":
		return fmt.Errorf("the model is gated: ask for access at %s/%s, and %s (%s)", r.endpoint.Redacted(), r.model, token, said)
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500 && status != http.StatusNotImplemented:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		return transient{error: errors.New(said), pause: time.Duration(seconds) * time.Second}
	case r.isHub(response.Request.URL) && (status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound):
		return fmt.Errorf("the model was not found: check its name, and if it is private or gated, %s (%s)", token, said)
	}
	return errors.New(said)
}

// within gives f a limited time.
func within(ctx context.Context, limit time.Duration, f func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := f(limited)
	if errors.Is(err, context.DeadlineExceeded) && limited.Err() != nil && ctx.Err() == nil {
		return transient{error: fmt.Errorf("%w in %v", errStalled, limit)}
	}
	return err
}

// retry repeats f while it fails in ways that may pass. An attempt that advanced starts the count again.
func retry(ctx context.Context, f func(context.Context) error) error {
	for attempt := 1; ; attempt++ {
		err := f(ctx)
		t, ok := errors.AsType[transient](err)
		if t.advanced {
			attempt = 1
		}
		if !ok || attempt == maxAttempts || t.pause > maxPause {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(t.pause, firstPause<<(attempt-1))):
		}
	}
}
