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
;;     v13 = uextend.i64 v4
;;     v14 = iconst.i64 0
;;     v15 = iconst.i64 4
;;     v16 = iconst.i64 1
;;     v17 = iconst.i64 0x0002_4925
;;     v18 = icmp ult v12, v17  ; v17 = 0x0002_4925
;;     v19 = uextend.i32 v18
;;     v20 = select v18, v12, v17  ; v17 = 0x0002_4925
;;     v21 = iadd v13, v15  ; v15 = 4
;;     v22 = isub v2, v21
;;     v23 = iconst.i64 2
;;     v24 = ushr v22, v23  ; v23 = 2
;;     v25 = iadd v24, v16  ; v16 = 1
;;     v26 = icmp ult v20, v25
;;     v27 = uextend.i32 v26
;;     v28 = select v26, v20, v25
;;     v29 = icmp sge v22, v14  ; v14 = 0
;;     v30 = uextend.i32 v29
;;     v31 = select v29, v28, v14  ; v14 = 0
;;     v32 = iconst.i64 -1
;;     v33 = iconst.i64 0
;;     v34 = select_spectre_guard v31, v32, v33  ; v32 = -1, v33 = 0
;;     v37 = iconst.i64 0
;;     v38 = icmp ne v31, v37  ; v37 = 0
;;     brif v38, block3, block2(v37)  ; v37 = 0
;;
;; block3:
;;     jump block1(v37)  ; v37 = 0
;;
;; block1(v35: i64):
;;     v39 = imul v35, v15  ; v15 = 4
;;     v40 = band.i64 v13, v34
;;     v41 = iadd.i64 v1, v40
;;     v42 = iadd v41, v39
;;     v43 = load.i32 notrap little v42
;;     v44 = iadd v43, v5
;;     store notrap little v44, v42
;;     v45 = iconst.i64 1
;;     v46 = iadd v35, v45  ; v45 = 1
;;     v47 = icmp ne v46, v31
;;     brif v47, block1(v46), block2(v46)
;;
;; block2(v36: i64):
;;     v48 = iconst.i32 4
;;     v49 = ireduce.i32 v36
;;     v50 = imul v49, v48  ; v48 = 4
;;     v51 = iadd.i32 v4, v50
;;     v52 = uextend.i64 v51
;;     store notrap little v52, v0
;;     v53 = iconst.i32 1
;;     v54 = iconst.i64 14
;;     v55 = imul v36, v54  ; v54 = 14
;;     v56 = iconst.i64 293
;;     v57 = icmp uge v36, v56  ; v56 = 293
;;     v58 = uextend.i32 v57
;;     v59 = icmp ne v36, v12
;;     v60 = uextend.i32 v59
;;     v61 = ireduce.i32 v55
;;     v62 = band v60, v58
;;     v63 = ishl v61, v53  ; v53 = 1
;;     v64 = bor v63, v62
;;     v65 = iconst.i32 0
;;     return v64, v65  ; v65 = 0
;; }
