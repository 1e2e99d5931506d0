package validate

import (
	"fmt"
	"strings"
	"time"

	networking "istio.io/api/networking/v1alpha3"
)

func httpRoute(f field, route *networking.HTTPRoute) {
	httpAction(f, route)
	destinations(f, route.Route)
	each(f, "route", route.Route, func(f field, to *networking.HTTPRouteDestination) { headerEdits(f.at("headers"), to.Headers) })
	headerEdits(f.at("headers"), route.Headers)
	redirect(f.at("redirect"), route.Redirect)
	rewrite(f.at("rewrite"), route.Rewrite)
	authoritySetOnce(f, route)
	retries(f.at("retries"), route.Retries)
	fault(f.at("fault"), route.Fault)
	cors(f.at("corsPolicy"), route.CorsPolicy)
	mirrors(f, route)
	durationOrOff(f.at("timeout"), route.Timeout)
	if direct := route.DirectResponse; direct != nil {
		status(f.at("directResponse.status"), int(direct.Status))
		const largest = 1_000_000
		if len(direct.Body.GetString_())+len(direct.Body.GetBytes()) > largest {
			f.at("directResponse.body").refuse("body is larger than 1 MB", "serve it from a workload")
		}
	}
}

func httpAction(f field, route *networking.HTTPRoute) {
	answer := ""
	switch {
	case route.Delegate != nil:
		f.forbid(len(route.Route) > 0, "route", " together with delegate")
		f.forbid(route.Redirect != nil, "redirect", " together with delegate")
		return
	case route.Redirect != nil:
		answer = "redirect"
		f.forbid(route.DirectResponse != nil, "directResponse", " together with redirect")
	case route.DirectResponse != nil:
		answer = "directResponse"
	default:
		f.need(len(route.Route) > 0, "route", ", or redirect, directResponse or delegate")
		return
	}
	f.forbid(len(route.Route) > 0, "route", " together with "+answer)
	f.forbid(route.Rewrite != nil, "rewrite", " together with "+answer)
	f.forbid(route.Fault != nil, "fault", " together with "+answer)
}

func status(f field, code int) {
	if code < 200 || code > 600 {
		cannotBe(f, code, "use an HTTP status from 200 to 599")
	}
}

func isAuthority(name string) bool {
	return strings.EqualFold(name, "host") || strings.EqualFold(name, ":authority")
}

func headerEdits(f field, headers *networking.Headers) {
	if headers != nil {
		headerOperations(f.at("request"), headers.Request, true)
		headerOperations(f.at("response"), headers.Response, false)
	}
}

func headerOperations(f field, operations *networking.Headers_HeaderOperations, maySetAuthority bool) {
	write := func(f field, values map[string]string) {
		for name, value := range sorted(values) {
			if !maySetAuthority || !isAuthority(name) {
				editedHeader(f.key(name), name)
			}
			if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
				f.key(name).refuse("the value of header "+name+" has a line break or control character",
					"write it on one line; >- in place of > or | drops the last break")
			} else if strings.Count(value, "%")%2 != 0 {
				f.key(name).refuse("the value of header "+name+" has a % that opens a variable and is never closed", "write %% for a percent sign")
			}
		}
	}
	write(f.at("set"), operations.GetSet())
	write(f.at("add"), operations.GetAdd())
	each(f, "remove", operations.GetRemove(), editedHeader)
}

func editedHeader(f field, name string) {
	if name == "" || name[0] == ':' || isAuthority(name) {
		f.refuse(fmt.Sprintf("header %q cannot be changed here", name), "name an ordinary header; rewrite changes the host and the path")
	}
}

func redirect(f field, r *networking.HTTPRedirect) {
	if r == nil {
		return
	}
	changesURL := r.Uri != "" || r.Authority != "" || r.Scheme != "" || r.RedirectPort != nil || r.PrefixRewrite != ""
	f.need(changesURL, "uri", ", or authority, scheme or port")
	if r.RedirectCode != 0 && r.RedirectCode/100 != 3 {
		cannotBe(f.at("redirectCode"), r.RedirectCode, "use 301, 302, 303, 307 or 308")
	}
	if r.Scheme != "" {
		oneOf(f.at("scheme"), r.Scheme, "http", "https")
	}
	optionalPort(f.at("port"), r.GetPort())
}

func rewrite(f field, r *networking.HTTPRewrite) {
	if r == nil {
		return
	}
	f.notEmpty(r)
	if by := r.UriRegexRewrite; by != nil {
		f.forbid(r.Uri != "", "uri", " together with uriRegexRewrite")
		f.at("uriRegexRewrite").need(by.Rewrite != "", "rewrite", "")
		routeRegex(f.at("uriRegexRewrite.match"), by.Match)
	}
}

func authoritySetOnce(f field, route *networking.HTTPRoute) {
	set := route.Rewrite.GetAuthority() != ""
	check := func(operation string, values map[string]string) {
		for name := range sorted(values) {
			if isAuthority(name) && set {
				f.at("headers.request."+operation).key(name).refuse("the route sets the request's host twice", "set it only with rewrite.authority")
			}
			set = set || isAuthority(name)
		}
	}
	check("set", route.Headers.GetRequest().GetSet())
	check("add", route.Headers.GetRequest().GetAdd())
}

var grpcStatuses = strings.Fields(`OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
	RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED`)

func fault(f field, injection *networking.HTTPFaultInjection) {
	if injection == nil {
		return
	}
	f.notEmpty(injection)
	delay, abort := injection.Delay, injection.Abort
	faultShare(f.at("delay.percentage.value"), delay.GetPercentage().GetValue())
	faultShare(f.at("abort.percentage.value"), abort.GetPercentage().GetValue())
	duration(f.at("delay.fixedDelay"), delay.GetFixedDelay())
	f.at("delay").forbid(delay.GetExponentialDelay() != nil, "exponentialDelay", ": Istio does not implement it")
	switch kind := abort.GetErrorType().(type) {
	case *networking.HTTPFaultInjection_Abort_HttpStatus:
		status(f.at("abort.httpStatus"), int(kind.HttpStatus))
	case *networking.HTTPFaultInjection_Abort_GrpcStatus:
		oneOf(f.at("abort.grpcStatus"), kind.GrpcStatus, grpcStatuses...)
	case *networking.HTTPFaultInjection_Abort_Http2Error:
		f.at("abort").forbid(true, "http2Error", ": Istio does not implement it")
	}
}

func faultShare(f field, value float64) {
	if value != 0 && (value < 0.0001 || value > 100) {
		cannotBe(f, value, "use 0, or a percentage from 0.0001 to 100")
	}
}

func cors(f field, policy *networking.CorsPolicy) {
	if policy == nil {
		return
	}
	each(f, "allowOrigins", policy.AllowOrigins, func(f field, origin *networking.StringMatch) {
		if origin.GetExact()+origin.GetPrefix()+origin.GetRegex() == "" {
			f.refuse(f.name()+" matches nothing", "give it exact, prefix or regex")
		} else {
			regexMatch(f, origin)
		}
	})
	each(f, "allowMethods", policy.AllowMethods, func(f field, method string) {
		oneOf(f, method, "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE", "*")
	})
	header := func(f field, name string) {
		for part := range strings.SplitSeq(name, ",") {
			headerName(f, part, "")
		}
	}
	each(f, "allowHeaders", policy.AllowHeaders, header)
	each(f, "exposeHeaders", policy.ExposeHeaders, header)
	if age := policy.MaxAge.AsDuration(); age%time.Second != 0 {
		cannotBe(f.at("maxAge"), age, "use a whole number of seconds")
	}
}

func mirrors(f field, route *networking.HTTPRoute) {
	f.forbid(route.Mirror != nil && len(route.Mirrors) > 0, "mirror", " together with mirrors")
	destination(f.at("mirror"), route.Mirror)
	percent(f.at("mirrorPercent"), route.MirrorPercent.GetValue()) //nolint:staticcheck // deprecated, and still validated
	percent(f.at("mirrorPercentage.value"), route.MirrorPercentage.GetValue())
	each(f, "mirrors", route.Mirrors, func(f field, mirror *networking.HTTPMirrorPolicy) {
		destination(f.at("destination"), mirror.Destination)
		percent(f.at("percentage.value"), mirror.Percentage.GetValue())
	})
}
