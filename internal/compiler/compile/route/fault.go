package route

import (
	"strconv"

	commonfaultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/fault/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc/codes"
	networking "istio.io/api/networking/v1alpha3"
)

func (b *builder) fault() {
	in := b.rule.Fault
	if in == nil {
		return
	}
	out := &faultv3.HTTPFault{Delay: faultDelay(in.GetDelay()), Abort: faultAbort(in.GetAbort())}
	path := b.configure("envoy.filters.http.fault", out, "fault")
	if out.Delay != nil {
		b.mark(path+".delay", "fault.delay")
	}
	if out.Abort != nil {
		b.mark(path+".abort", "fault.abort")
	}
}

func faultDelay(in *networking.HTTPFaultInjection_Delay) *commonfaultv3.FaultDelay {
	if in.GetFixedDelay() == nil {
		return nil
	}
	out := &commonfaultv3.FaultDelay{FaultDelaySecifier: &commonfaultv3.FaultDelay_FixedDelay{FixedDelay: in.GetFixedDelay()}}
	if in.GetPercentage() != nil {
		out.Percentage = fraction(in.GetPercentage().GetValue())
	} else {
		out.Percentage = &typev3.FractionalPercent{Numerator: uint32(in.GetPercent())} //nolint:staticcheck // still honoured
	}
	return out
}

func faultAbort(in *networking.HTTPFaultInjection_Abort) *faultv3.FaultAbort {
	out := &faultv3.FaultAbort{}
	switch kind := in.GetErrorType().(type) {
	case *networking.HTTPFaultInjection_Abort_HttpStatus:
		out.ErrorType = &faultv3.FaultAbort_HttpStatus{HttpStatus: uint32(kind.HttpStatus)}
	case *networking.HTTPFaultInjection_Abort_GrpcStatus:
		var code codes.Code
		if err := code.UnmarshalJSON([]byte(strconv.Quote(kind.GrpcStatus))); err != nil {
			return nil
		}
		out.ErrorType = &faultv3.FaultAbort_GrpcStatus{GrpcStatus: uint32(code)}
	default:
		return nil
	}
	if in.GetPercentage() != nil {
		out.Percentage = fraction(in.GetPercentage().GetValue())
	}
	return out
}
