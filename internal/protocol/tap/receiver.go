package tap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// MaxPageSize is the size of the largest page that is taken.
const MaxPageSize = 256 << 20

// Receiver is the server's end. The zero value is ready for use.
type Receiver struct {
	waiting sync.Map // token -> chan answer
}

type answer struct {
	page []byte
	err  error
}

// Register adds the upload service to a server.
func (r *Receiver) Register(server grpc.ServiceRegistrar) {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: service,
		Streams:     []grpc.StreamDesc{{StreamName: "Upload", ClientStreams: true, Handler: r.receive}},
	}, nil)
}

// Fetch calls ask, which must send the token to the agent, and returns the page that comes back.
func (r *Receiver) Fetch(ctx context.Context, ask func(token string)) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	token, answers := rand.Text(), make(chan answer, 1)
	r.waiting.Store(token, answers)
	defer r.waiting.Delete(token)
	ask(token)
	select {
	case a := <-answers:
		return a.page, a.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the agent did not answer: %w", context.Cause(ctx))
	}
}

func (r *Receiver) receive(_ any, stream grpc.ServerStream) error {
	header := func(key string) string {
		return strings.Join(metadata.ValueFromIncomingContext(stream.Context(), key), "")
	}
	answers, asked := r.waiting.LoadAndDelete(header(tokenKey))
	if !asked {
		return status.Error(codes.NotFound, "nobody waits for this page")
	}
	page, err := download(stream)
	if failure := header(failureKey); failure != "" {
		answers.(chan answer) <- answer{err: errors.New(failure)}
	} else {
		answers.(chan answer) <- answer{page, err}
	}
	if err != nil {
		return err
	}
	return stream.SendMsg(new(wrapperspb.BytesValue))
}

func download(stream grpc.ServerStream) ([]byte, error) {
	var page []byte
	for len(page) <= MaxPageSize {
		var chunk wrapperspb.BytesValue
		if err := stream.RecvMsg(&chunk); errors.Is(err, io.EOF) {
			return page, nil
		} else if err != nil {
			return nil, err
		}
		page = append(page, chunk.Value...)
	}
	return nil, status.Errorf(codes.ResourceExhausted, "the page is over the limit of %d MiB", MaxPageSize>>20)
}
