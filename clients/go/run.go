package sealrun

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runnerv1 "example.com/sealrun/gen/sealrun/runner/v1"
)

const stopTimeout = 5 * time.Second

// Run runs a step to its end. A step that fails is an outcome too; see Outcome.Err. Ending ctx stops the step.
func (c *Client) Run(ctx context.Context, step Step) (*Outcome, error) {
	message, err := step.message(&encoder{})
	if err != nil {
		return nil, err
	}
	request := &runnerv1.ExecuteRequest{Step: message, RequestId: step.RequestID}
	stdout, stderr := &log{deliver: step.OnStdout}, &log{deliver: step.OnStderr}
	var outcome *runnerv1.Outcome
	err = c.follow(ctx, &step, func(ctx context.Context, _ func()) (err error) {
		outcome, err = c.execute(ctx, request, stdout, stderr)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Outcome{proto: outcome, Stdout: stdout.text.String(), Stderr: stderr.text.String()}, nil
}

// follow makes as many attempts at a step's call as are safe, and stops its run if ctx ends first.
func (c *Client) follow(ctx context.Context, step *Step, attempt func(context.Context, func()) error) error {
	if step.Detach && step.RequestID == "" {
		return errors.New("sealrun: Detach needs a RequestID")
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	// A step may have side effects: only under a request id does the server make a retry safe.
	err := c.retrying(ctx, step.RequestID != "", func(progressed func()) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return attempt(ctx, progressed)
	})
	// The server may see a deadline pass just before the context does.
	hasStopped := ctx.Err() != nil || status.Code(err) == codes.DeadlineExceeded
	// To the server, a caller that stops looks like one that was lost, whose run must go on. So it is told.
	if err != nil && hasStopped && step.RequestID != "" && !step.Detach {
		c.stop(step.RequestID)
	}
	return err
}

// stop cancels a run for a caller that is leaving, and so can't wait long or be told of a failure.
func (c *Client) stop(requestID string) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	for delay := 100 * time.Millisecond; ; delay *= 2 {
		// The step's own request may still be on its way.
		if status.Code(c.Cancel(ctx, requestID)) != codes.NotFound || delay > time.Second {
			return
		}
		time.Sleep(delay)
	}
}

// Cancel stops the run that has this RequestID. For one that has ended it does nothing.
func (c *Client) Cancel(ctx context.Context, requestID string) error {
	_, err := runnerv1.NewRunServiceClient(c).CancelRun(ctx, &runnerv1.CancelRunRequest{RequestId: requestID})
	return err
}

func (c *Client) execute(
	ctx context.Context, request *runnerv1.ExecuteRequest, stdout, stderr *log,
) (*runnerv1.Outcome, error) {
	stream, err := runnerv1.NewRunnerServiceClient(c).Execute(ctx, request)
	if err != nil {
		return nil, err
	}
	stdout.received, stderr.received = 0, 0
	var result, maskedResult []byte
	for {
		reply, err := stream.Recv()
		if err == io.EOF {
			return nil, &Error{Code: codes.Unavailable, Message: "The run's stream ended before its outcome."}
		}
		if err != nil {
			return nil, err
		}
		switch event := reply.Event.(type) {
		case *runnerv1.ExecuteResponse_Stdout:
			stdout.add(event.Stdout)
		case *runnerv1.ExecuteResponse_Stderr:
			stderr.add(event.Stderr)
		case *runnerv1.ExecuteResponse_ResultChunk:
			result = append(result, event.ResultChunk...)
		case *runnerv1.ExecuteResponse_MaskedResultChunk:
			maskedResult = append(maskedResult, event.MaskedResultChunk...)
		case *runnerv1.ExecuteResponse_Outcome:
			if result != nil {
				event.Outcome.Result = jsonValue(string(result))
			}
			if maskedResult != nil {
				event.Outcome.MaskedResult = jsonValue(string(maskedResult))
			}
			stream.Recv() // Waits for the stream's end, so that the server sees no cancellation.
			return event.Outcome, nil
		}
	}
}

// log is stdout or stderr. A retry gets it from the start, and what was passed on is not passed on again.
type log struct {
	text     strings.Builder
	received int // Bytes in this attempt.
	deliver  func(string)
}

func (l *log) add(part string) {
	known := l.text.Len() - l.received
	l.received += len(part)
	if known >= len(part) {
		return
	}
	l.text.WriteString(part[known:])
	if l.deliver != nil {
		l.deliver(part[known:])
	}
}
