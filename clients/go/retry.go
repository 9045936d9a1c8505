package sealrun

import (
	"context"
	"math"
	"math/rand"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// RetryPolicy says how a call that is safe to repeat is tried again, when the server is away or asks for a
// wait. A field that is 0 has its default.
type RetryPolicy struct {
	Attempts   int           // Counting the first, so 1 turns retries off. 6 by default.
	FirstDelay time.Duration // It doubles each time. 100 ms by default.
	MaxDelay   time.Duration // 5 s by default.
	Budget     time.Duration // The most waiting in all. 30 s by default.
}

func orDefault[T comparable](given, otherwise T) T {
	var zero T
	if given == zero {
		return otherwise
	}
	return given
}

func (p RetryPolicy) withDefaults() RetryPolicy {
	return RetryPolicy{
		Attempts:   orDefault(p.Attempts, 6),
		FirstDelay: orDefault(p.FirstDelay, 100*time.Millisecond),
		MaxDelay:   orDefault(p.MaxDelay, 5*time.Second),
		Budget:     orDefault(p.Budget, 30*time.Second),
	}
}

// backoff is half fixed and half random, so that clients spread out.
func (p RetryPolicy) backoff(failures int) time.Duration {
	whole := math.Min(math.Ldexp(float64(p.FirstDelay), failures-1), float64(p.MaxDelay))
	return time.Duration(whole * (1 + rand.Float64()) / 2)
}

// isRepeatable reports whether the protos say that every call to this path may be made again.
func isRepeatable(path string) bool {
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(path, "/"), "/", "."))
	method, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		return false
	}
	options, _ := method.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}

func (e *Error) mayPass() bool {
	return e.Code == codes.Unavailable || (e.Code == codes.ResourceExhausted && e.RetryAfter > 0)
}

// retrying makes attempts as the policy says. One that calls progressed starts the count afresh, so that a
// long call may outlive many connections.
func (c *Client) retrying(ctx context.Context, repeatable bool, attempt func(progressed func()) error) error {
	var waited time.Duration
	attempts := 1
	for ; ; attempts++ {
		err := attempt(func() { attempts, waited = 1, 0 })
		failure, isOurs := err.(*Error)
		if !repeatable || !isOurs || !failure.mayPass() {
			return err
		}
		delay := failure.RetryAfter + c.policy.backoff(attempts)
		if waited += delay; attempts >= c.policy.Attempts || waited > c.policy.Budget {
			return err
		}
		select {
		case <-time.After(delay):
		case <-c.closed.Done(): // The next attempt says so.
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
}
