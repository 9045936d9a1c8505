package sealrun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	runnerv1 "example.com/sealrun/gen/sealrun/runner/v1"
)

// Item is what one item of a map adds to its step.
type Item struct {
	Inputs, Blocks map[string]any
}

// Items are what a map runs over: Each, or else List.
type Items struct {
	Each []Item
	// List is a slice, or an Outcome or a Handle that holds one. Each element must be an object of inputs,
	// unless AsInput or AsBlock names it.
	List             any
	AsInput, AsBlock string
	// Concurrency is how many items run at once; at most 64. By default the step's CPUs.
	Concurrency int32
}

// Map runs a step once for each item, and calls onItem with each outcome as it ends. Ending ctx stops the
// map, and so does an error from onItem, which Map returns. Logs come with the outcomes, not through OnStdout.
func (c *Client) Map(ctx context.Context, step Step, items Items, onItem func(index int, outcome *Outcome) error) error {
	request, err := mapRequest(&step, &items)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var callersError error
	seen := map[int32]bool{} // A retry gets every item again.
	err = c.follow(ctx, &step, func(ctx context.Context, progressed func()) error {
		stream, err := runnerv1.NewRunnerServiceClient(c).Map(ctx, request)
		if err != nil {
			return err
		}
		for {
			reply, err := stream.Recv()
			if err == io.EOF {
				return nil
			}
			if err != nil {
				return err
			}
			if reply.Outcome == nil || seen[reply.GetIndex()] {
				continue
			}
			if !request.Step.StoreResult {
				if err := c.loadStored(ctx, reply.Outcome.Result, reply.Outcome.MaskedResult); err != nil {
					return err
				}
			}
			seen[reply.GetIndex()] = true
			progressed()
			outcome := &Outcome{proto: reply.Outcome, Stdout: reply.Stdout, Stderr: reply.Stderr}
			if callersError = onItem(int(reply.GetIndex()), outcome); callersError != nil {
				stop()
				return contextError(ctx)
			}
		}
	})
	if callersError != nil {
		return callersError
	}
	return err
}

// loadStored replaces stored values by their text. An item's large result comes as one, but its type must
// not depend on its size.
func (c *Client) loadStored(ctx context.Context, results ...*runnerv1.Value) error {
	for _, result := range results {
		if result.GetStored() == nil {
			continue
		}
		var text strings.Builder
		if err := c.Download(ctx, Handle{proto: result}, &text); err != nil {
			return err
		}
		result.Kind = &runnerv1.Value_Json{Json: text.String()}
	}
	return nil
}

func mapRequest(step *Step, items *Items) (*runnerv1.MapRequest, error) {
	if items.AsInput != "" && items.AsBlock != "" {
		return nil, errors.New("sealrun: AsInput can't go together with AsBlock")
	}
	if len(items.Each) > 0 && (items.List != nil || items.AsInput != "" || items.AsBlock != "") {
		return nil, errors.New("sealrun: Each can't go together with List, AsInput or AsBlock")
	}
	values := &encoder{}
	request := &runnerv1.MapRequest{Concurrency: items.Concurrency, RequestId: step.RequestID}
	for index, item := range items.Each {
		inputs, err := values.encodeAll(item.Inputs, fmt.Sprintf("Each[%d].Inputs", index))
		if err != nil {
			return nil, err
		}
		blocks, err := values.encodeAll(item.Blocks, fmt.Sprintf("Each[%d].Blocks", index))
		if err != nil {
			return nil, err
		}
		request.Items = append(request.Items, &runnerv1.MapItem{Inputs: inputs, Blocks: blocks})
	}
	if items.List != nil {
		list, err := values.encode(items.List)
		if err != nil {
			return nil, fmt.Errorf("sealrun: List: %w", err)
		}
		if isNilSlice(items.List) {
			list = jsonValue("[]")
		}
		request.Source = &runnerv1.MapSource{List: list}
		if items.AsInput != "" {
			request.Source.Target = &runnerv1.MapSource_Input{Input: items.AsInput}
		} else if items.AsBlock != "" {
			request.Source.Target = &runnerv1.MapSource_Block{Block: items.AsBlock}
		}
	}
	// The step comes last, so that it masks the secrets that the items bring along.
	var err error
	request.Step, err = step.message(values)
	return request, err
}

// isNilSlice finds the empty list that encoding/json would write as null.
func isNilSlice(list any) bool {
	value := reflect.ValueOf(list)
	return value.Kind() == reflect.Slice && value.IsNil()
}
