# `make stubs`. To publish under your own names, change the two prefixes.
version: v2
clean: true
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/stubs
    - file_option: java_package_prefix
      value: com
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: stubs/typescript
    opt: [target=ts, import_extension=js]
  - local: protoc-gen-go
    out: stubs/go
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: stubs/go
    opt: paths=source_relative
  - protoc_builtin: java
    out: stubs/java
  - local: grpc_java_plugin
    out: stubs/java
