;; sclif wasm --emit kernels
;; The count is cut to what fits the memory, and the pointer is masked unless the checks pass.
(module
  (memory 1)
  (func $add (param $p i32) (param $end i32) (param $by i32)
    (loop $next
      (i32.store (local.get $p) (i32.add (i32.load (local.get $p)) (local.get $by)))
      (local.set $p (i32.add (local.get $p) (i32.const 4)))
      (br_if $next (i32.ne (local.get $p) (local.get $end))))))

;; Output:
;; function %loop_1f(i64, i64, i64, i64) -> i32, i32 system_v {
;; block0(v0: i64, v1: i64, v2: i64, v3: i64):
;;     v4 = load.i32 notrap little v0
;;     v5 = load.i32 notrap little v0+16
;;     v6 = load.i32 notrap little v0+32
;;     v7 = iconst.i32 -4
;;     v8 = iadd v6, v7  ; v7 = -4
;;     v9 = isub v8, v4
;;     v10 = iconst.i32 2
;;     v11 = ushr v9, v10  ; v10 = 2
;;     v12 = uextend.i64 v11
;;     v13 = iconst.i64 1
;;     v14 = iconst.i64 0
;;     v15 = uextend.i64 v4
;;     v16 = iconst.i64 4
;;     v17 = iconst.i64 0x0002_4925
;;     v18 = icmp ult v12, v17  ; v17 = 0x0002_4925
;;     v19 = uextend.i32 v18
;;     v20 = select v18, v12, v17  ; v17 = 0x0002_4925
;;     v21 = iadd v15, v16  ; v16 = 4
;;     v22 = isub v2, v21
;;     v23 = iconst.i64 2
;;     v24 = ushr v22, v23  ; v23 = 2
;;     v25 = iadd v24, v13  ; v13 = 1
;;     v26 = icmp ult v20, v25
;;     v27 = uextend.i32 v26
;;     v28 = select v26, v20, v25
;;     v29 = icmp sge v22, v14  ; v14 = 0
;;     v30 = uextend.i32 v29
;;     v31 = select v29, v28, v14  ; v14 = 0
;;     v32 = iconst.i64 -1
;;     v33 = iconst.i64 0
;;     v34 = select_spectre_guard v31, v32, v33  ; v32 = -1, v33 = 0
;;     v36 = iconst.i64 0
;;     v37 = icmp ne v31, v36  ; v36 = 0
;;     brif v37, block3, block2
;;
;; block3:
;;     jump block1(v36)  ; v36 = 0
;;
;; block1(v35: i64):
;;     v38 = imul v35, v16  ; v16 = 4
;;     v39 = band.i64 v15, v34
;;     v40 = iadd.i64 v1, v39
;;     v41 = iadd v40, v38
;;     v42 = load.i32 notrap little v41
;;     v43 = iadd v42, v5
;;     store notrap little v43, v41
;;     v44 = iconst.i64 1
;;     v45 = iadd v35, v44  ; v44 = 1
;;     v46 = icmp ne v45, v31
;;     brif v46, block1(v45), block2
;;
;; block2:
;;     v47 = iconst.i32 4
;;     v48 = ireduce.i32 v31
;;     v49 = imul v48, v47  ; v47 = 4
;;     v50 = iadd.i32 v4, v49
;;     v51 = uextend.i64 v50
;;     store notrap little v51, v0
;;     v52 = iconst.i32 1
;;     v53 = iconst.i64 14
;;     v54 = imul.i64 v31, v53  ; v53 = 14
;;     v55 = iconst.i64 293
;;     v56 = icmp.i64 uge v31, v55  ; v55 = 293
;;     v57 = uextend.i32 v56
;;     v58 = icmp.i64 ne v31, v12
;;     v59 = uextend.i32 v58
;;     v60 = ireduce.i32 v54
;;     v61 = band v59, v57
;;     v62 = ishl v60, v52  ; v52 = 1
;;     v63 = bor v62, v61
;;     v64 = iconst.i32 0
;;     return v63, v64  ; v64 = 0
;; }
