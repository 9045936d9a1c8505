package sealrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sort"
	"strconv"
	"strings"

	runnerv1 "example.com/sealrun/gen/sealrun/runner/v1"
)

const maxDepth = 400 // The most that a server can be set to allow.

var (
	outcomeType   = reflect.TypeOf(Outcome{})
	handleType    = reflect.TypeOf(Handle{})
	pointerEscape = strings.NewReplacer("~", "~0", "/", "~1")
)

func jsonValue(text string) *runnerv1.Value {
	return &runnerv1.Value{Kind: &runnerv1.Value_Json{Json: text}}
}

// encoder encodes the values of one step, and notes the secrets that earlier results bring along.
type encoder struct {
	secrets map[string]bool
}

// secretNames is sorted, so that the same step under one RequestID is the same message.
func (e *encoder) secretNames() []string {
	var names []string
	for name := range e.secrets {
		names = append(names, name)
	}
	sort.Strings(names)
	return names
}

func (e *encoder) encodeAll(items map[string]any, field string) (map[string]*runnerv1.Value, error) {
	values := make(map[string]*runnerv1.Value, len(items))
	for name, item := range items {
		value, err := e.encode(item)
		if err != nil {
			return nil, fmt.Errorf("sealrun: %s[%q]: %w", field, name, err)
		}
		values[name] = value
	}
	return values, nil
}

func (e *encoder) encode(item any) (*runnerv1.Value, error) {
	nested := map[string]*runnerv1.Value{}
	plain, err := e.plain(reflect.ValueOf(item), "", nested, 0)
	if err != nil {
		return nil, err
	}
	if whole := nested[""]; whole != nil {
		return whole, nil
	}
	text, err := json.Marshal(plain)
	if err != nil {
		return nil, err
	}
	value := jsonValue(string(text))
	value.Nested = nested
	return value, nil
}

// plain returns the item for encoding/json. A handle becomes null, and goes into nested by its JSON pointer.
func (e *encoder) plain(item reflect.Value, pointer string, nested map[string]*runnerv1.Value, depth int) (any, error) {
	switch {
	case !item.IsValid():
		return nil, nil
	case depth > maxDepth:
		return nil, errors.New("it is nested too deeply, or holds itself")
	case !holdsSaved(item, depth):
		return item.Interface(), nil
	case item.Type() == handleType:
		handle := item.Interface().(Handle)
		if handle.proto == nil {
			return nil, errors.New("it holds an empty Handle")
		}
		nested[pointer] = handle.proto
		return nil, nil
	case item.Type() == outcomeType:
		outcome := item.Interface().(Outcome)
		return e.result(&outcome, pointer, nested)
	case item.Kind() == reflect.Pointer, item.Kind() == reflect.Interface:
		return e.plain(item.Elem(), pointer, nested, depth+indirection(item))
	case item.Kind() == reflect.Slice, item.Kind() == reflect.Array:
		members := make([]any, item.Len())
		for index := range members {
			member, err := e.plain(item.Index(index), pointer+"/"+strconv.Itoa(index), nested, depth+1)
			if err != nil {
				return nil, err
			}
			members[index] = member
		}
		return members, nil
	case item.Kind() == reflect.Map && item.Type().Key().Kind() == reflect.String:
		members := make(map[string]any, item.Len())
		for each := item.MapRange(); each.Next(); {
			key := each.Key().String()
			member, err := e.plain(each.Value(), pointer+"/"+pointerEscape.Replace(key), nested, depth+1)
			if err != nil {
				return nil, err
			}
			members[key] = member
		}
		return members, nil
	}
	// encoding/json would send its saved form as data, and the step would not mask its secrets.
	return nil, fmt.Errorf("a %s holds an Outcome, a Handle or itself; use a slice or a map with string keys", item.Type())
}

func (e *encoder) result(outcome *Outcome, pointer string, nested map[string]*runnerv1.Value) (any, error) {
	if err := outcome.Err(); err != nil {
		return nil, err
	}
	if e.secrets == nil {
		e.secrets = map[string]bool{}
	}
	for _, name := range outcome.proto.SecretsInResult {
		e.secrets[name] = true
	}
	result := outcome.proto.Result
	if isHandle(result) {
		nested[pointer] = result
		return nil, nil
	}
	return json.RawMessage(orDefault(result.GetJson(), "null")), nil
}

// indirection counts a pointer as a level, since one can lead back to itself. An interface alone can't.
func indirection(item reflect.Value) int {
	if item.Kind() == reflect.Pointer {
		return 1
	}
	return 0
}

// holdsSaved reports whether there is an Outcome or a Handle in the item, or may be one too deep to see.
func holdsSaved(item reflect.Value, depth int) bool {
	if !item.IsValid() {
		return false
	}
	if item.Type() == outcomeType || item.Type() == handleType || depth > maxDepth {
		return true
	}
	switch item.Kind() {
	case reflect.Pointer, reflect.Interface:
		return holdsSaved(item.Elem(), depth+indirection(item))
	case reflect.Slice, reflect.Array:
		for index := 0; index < item.Len() && item.Type().Elem().Kind() != reflect.Uint8; index++ {
			if holdsSaved(item.Index(index), depth+1) {
				return true
			}
		}
	case reflect.Map:
		for each := item.MapRange(); each.Next(); {
			if holdsSaved(each.Value(), depth+1) {
				return true
			}
		}
	case reflect.Struct:
		for index := 0; index < item.NumField(); index++ {
			if isInJSON(item.Type().Field(index)) && holdsSaved(item.Field(index), depth+1) {
				return true
			}
		}
	}
	return false
}

// typeHoldsSaved reports whether decoding JSON into the item could make an Outcome or a Handle.
func typeHoldsSaved(item any) bool {
	seen := map[reflect.Type]bool{}
	for waiting := []reflect.Type{reflect.TypeOf(item)}; len(waiting) > 0; waiting = waiting[1:] {
		kind := waiting[0]
		if kind == nil || seen[kind] {
			continue
		}
		seen[kind] = true
		switch kind.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			waiting = append(waiting, kind.Elem())
		case reflect.Struct:
			for index := 0; index < kind.NumField(); index++ {
				if field := kind.Field(index); isInJSON(field) {
					waiting = append(waiting, field.Type)
				}
			}
		}
	}
	return seen[outcomeType] || seen[handleType]
}

func isInJSON(field reflect.StructField) bool {
	return (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-"
}
