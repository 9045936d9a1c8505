version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENT_FIELD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # Google's AIPs return the resource itself, and share it between methods.
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
breaking:
  use:
    - FILE
  except:
    # The level tells clients which calls they may repeat. Setting it changes nothing on the wire.
    - RPC_SAME_IDEMPOTENCY_LEVEL
