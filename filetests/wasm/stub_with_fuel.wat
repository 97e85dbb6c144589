;; sclif wasm --emit wat --fuel 1
;; What the stub costs is refunded before each look at the fuel, and on each way out.
(module
  (memory 1)
  (func $add (param $p i32) (param $end i32) (param $by i32)
    (loop $next
      (i32.store (local.get $p) (i32.add (i32.load (local.get $p)) (local.get $by)))
      (local.set $p (i32.add (local.get $p) (i32.const 4)))
      (br_if $next (i32.ne (local.get $p) (local.get $end))))))

;; Output:
;; (module
;;   (type (;0;) (func (param i32 i32 i32)))
;;   (type (;1;) (func (result i32)))
;;   (type (;2;) (func (param i32)))
;;   (memory (;0;) 1)
;;   (global (;0;) (mut i64) i64.const 0)
;;   (global (;1;) (mut i64) i64.const 0)
;;   (global (;2;) (mut i64) i64.const 0)
;;   (global (;3;) (mut i64) i64.const 0)
;;   (func $add (;0;) (type 0) (param $p i32) (param $end i32) (param $by i32)
;;     (local i32 i32)
;;     block $next
;;       local.get $end
;;       i32.const -4
;;       i32.add
;;       local.get $p
;;       i32.sub
;;       i32.const 148
;;       i32.ge_u
;;       i32.eqz
;;       i32.const 13
;;       local.set 4
;;       br_if $next
;;       i32.const 13
;;       call 2
;;       loop ;; label = @2
;;         local.get $p
;;         i64.extend_i32_u
;;         global.set 1
;;         local.get $by
;;         i64.extend_i32_u
;;         global.set 2
;;         local.get $end
;;         i64.extend_i32_u
;;         global.set 3
;;         i32.const 12
;;         call 2
;;         call 1
;;         local.set 3
;;         global.get 1
;;         i32.wrap_i64
;;         local.set $p
;;         global.get 2
;;         i32.wrap_i64
;;         local.set $by
;;         global.get 3
;;         i32.wrap_i64
;;         local.set $end
;;         local.get 3
;;         i32.const 1
;;         i32.and
;;         i32.const 16
;;         call 2
;;         br_if 0 (;@2;)
;;       end
;;       i32.const 4
;;       local.set 4
;;     end
;;     local.get 4
;;     call 2
;;     loop ;; label = @1
;;       local.get $p
;;       local.get $p
;;       i32.load
;;       local.get $by
;;       i32.add
;;       i32.store
;;       local.get $p
;;       i32.const 4
;;       i32.add
;;       local.set $p
;;       local.get $p
;;       local.get $end
;;       i32.ne
;;       br_if 0 (;@1;)
;;     end
;;   )
;;   (func (;1;) (type 1) (result i32)
;;     block ;; label = @1
;;       block ;; label = @2
;;         global.get 0
;;         i64.eqz
;;         br_if 1 (;@1;)
;;       end
;;       unreachable
;;     end
;;     i32.const 0
;;   )
;;   (func (;2;) (type 2) (param i32)
;;     block ;; label = @1
;;       block ;; label = @2
;;         global.get 0
;;         i64.eqz
;;         br_if 1 (;@1;)
;;       end
;;       unreachable
;;     end
;;   )
;; )
