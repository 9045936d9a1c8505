package sealrun

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Error is a refused request, a lost connection or the server's own failure. What a step's code does wrong
// is an outcome instead.
type Error struct {
	Code codes.Code
	// Reason is a stable constant, such as TOKEN_INVALID. It is empty if the error didn't come from a server.
	Reason     string
	Message    string
	Metadata   map[string]string
	Violations []*errdetails.BadRequest_FieldViolation
	// RetryAfter is how long the server asks the caller to wait; 0 if it doesn't.
	RetryAfter time.Duration

	cause error
}

func (e *Error) Error() string {
	if e.Reason == "" {
		return fmt.Sprintf("sealrun: %s: %s", e.Code, e.Message)
	}
	return fmt.Sprintf("sealrun: %s: %s", e.Reason, e.Message)
}

// GRPCStatus lets status.Code read the error.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// Unwrap gives the context's error, if that is what ended the call.
func (e *Error) Unwrap() error { return e.cause }

// StepFailure says that the result of a step that didn't succeed was asked for.
type StepFailure struct {
	Outcome *Outcome
}

func (f *StepFailure) Error() string {
	cause := f.Outcome.Proto().GetError()
	place := ""
	if cause.GetLine() != 0 {
		place = fmt.Sprintf(" at line %d", cause.GetLine())
	}
	return fmt.Sprintf("sealrun: the step failed%s: %s: %s", place, cause.GetReason(), cause.GetMessage())
}

func contextError(ctx context.Context) error {
	found := status.FromContextError(ctx.Err())
	return &Error{Code: found.Code(), Message: found.Message(), cause: ctx.Err()}
}

// explain makes an *Error of gRPC's. Canceled always means that the caller stopped.
func (c *Client) explain(ctx context.Context, err error) error {
	if err == nil || err == io.EOF {
		return err
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	if c.closed.Err() != nil {
		return &Error{Code: codes.Canceled, Message: "The client was closed."}
	}
	found := status.Convert(err)
	failure := &Error{Code: found.Code(), Message: found.Message()}
	for _, detail := range found.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			failure.Reason, failure.Metadata = detail.Reason, detail.Metadata
		case *errdetails.BadRequest:
			failure.Violations = detail.FieldViolations
		case *errdetails.RetryInfo:
			failure.RetryAfter = detail.RetryDelay.AsDuration()
		}
	}
	if failure.Reason != "" {
		return failure
	}
	switch {
	case strings.HasPrefix(failure.Message, "grpc: error while marshaling"):
		failure.Code = codes.InvalidArgument
	case failure.Code == codes.Unknown, failure.Code == codes.Internal, failure.Code == codes.Canceled:
		// This is what gRPC makes of a stream that a proxy resets, or ends with no status.
		failure.Code = codes.Unavailable
	}
	return failure
}

type explainingStream struct {
	grpc.ClientStream
	explain func(error) error
}

func (s explainingStream) SendMsg(message any) error {
	return s.explain(s.ClientStream.SendMsg(message))
}
func (s explainingStream) RecvMsg(message any) error {
	return s.explain(s.ClientStream.RecvMsg(message))
}
