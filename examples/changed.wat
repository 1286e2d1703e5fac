;; A guest that passes a record on only if it differs from the last one of its key.
;;
;;   [operators.changed]
;;   kind = "wasm"
;;   input = "readings"
;;   module = "changed.wat"
;;   key = "record.sensor"
(module
  (import "tailrace" "input" (func $input (param i32 i32) (result i32)))
  (import "tailrace" "load" (func $load (param i32 i32) (result i32)))
  (import "tailrace" "store" (func $store (param i32 i32)))
  (import "tailrace" "emit" (func $emit (param i32 i32)))
  (import "tailrace" "fail" (func $fail (param i32 i32)))

  ;; The record goes to 1024, and the last one to 32768.
  (memory (export "memory") 1)
  (data (i32.const 0) "the record is over 30000 bytes")

  (func $is_same (param $length i32) (result i32)
    (loop $next
      (if (i32.eqz (local.get $length)) (then (return (i32.const 1))))
      (local.set $length (i32.sub (local.get $length) (i32.const 1)))
      (br_if $next
        (i32.eq (i32.load8_u offset=1024 (local.get $length))
                (i32.load8_u offset=32768 (local.get $length)))))
    (i32.const 0))

  (func (export "process") (local $length i32)
    (local.set $length (call $input (i32.const 1024) (i32.const 30000)))
    (if (i32.gt_u (local.get $length) (i32.const 30000))
      (then (call $fail (i32.const 0) (i32.const 30))))
    (if (i32.eq (local.get $length) (call $load (i32.const 32768) (i32.const 30000)))
      (then (if (call $is_same (local.get $length)) (then (return)))))
    (call $store (i32.const 1024) (local.get $length))
    (call $emit (i32.const 1024) (local.get $length))))
