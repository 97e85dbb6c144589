;; sclif wasm --emit kernels --fuel 1
;; A bound in memory is read under a guard, and the fuel of a branch is summed where it is taken.
(module
  (memory 1)
  (func $clamp (param $length i32) (local $i i32)
    (loop $next
      (if (i32.gt_u (i32.load8_u (local.get $i)) (i32.const 9))
        (then (i32.store8 (local.get $i) (i32.const 9))))
      (local.set $i (i32.add (local.get $i) (i32.const 1)))
      (br_if $next (i32.lt_u (local.get $i) (i32.load (local.get $length)))))))

;; Output:
;; function %loop_1f(i64, i64, i64, i64) -> i32, i32 system_v {
;; block0(v0: i64, v1: i64, v2: i64, v3: i64):
;;     v4 = load.i32 notrap little v0
;;     v5 = load.i32 notrap little v0+16
;;     v6 = uextend.i64 v5
;;     v7 = iconst.i64 4
;;     v8 = iadd v6, v7  ; v7 = 4
;;     v9 = icmp ule v8, v2
;;     v10 = uextend.i32 v9
;;     v11 = iadd v1, v6
;;     v12 = select_spectre_guard v9, v11, v0
;;     v13 = load.i32 notrap can_move little v12
;;     v14 = iconst.i32 1
;;     v15 = iconst.i32 0
;;     v16 = iadd v4, v14  ; v14 = 1
;;     v17 = isub v13, v16
;;     v18 = isub v17, v14  ; v14 = 1
;;     v19 = iadd v18, v14  ; v14 = 1
;;     v20 = icmp ult v16, v13
;;     v21 = uextend.i32 v20
;;     v22 = select v20, v19, v15  ; v15 = 0
;;     v23 = uextend.i64 v22
;;     v24 = iconst.i64 1
;;     v25 = iconst.i64 0
;;     v26 = iconst.i64 18
;;     v27 = uextend.i64 v4
;;     v28 = udiv v3, v26  ; v26 = 18
;;     v29 = iadd v28, v24  ; v24 = 1
;;     v30 = icmp ult v23, v29
;;     v31 = uextend.i32 v30
;;     v32 = select v30, v23, v29
;;     v33 = iadd v27, v24  ; v24 = 1
;;     v34 = isub v2, v33
;;     v35 = iadd v34, v24  ; v24 = 1
;;     v36 = icmp ult v32, v35
;;     v37 = uextend.i32 v36
;;     v38 = select v36, v32, v35
;;     v39 = isub v2, v8
;;     v40 = bor v34, v39
;;     v41 = icmp sge v40, v25  ; v25 = 0
;;     v42 = uextend.i32 v41
;;     v43 = band v10, v42
;;     v44 = select v43, v38, v25  ; v25 = 0
;;     v45 = iconst.i64 -1
;;     v46 = iconst.i64 0
;;     v47 = select_spectre_guard v44, v45, v46  ; v45 = -1, v46 = 0
;;     v52 = iconst.i64 0
;;     v53 = icmp ne v44, v52  ; v52 = 0
;;     brif v53, block3, block2(v52, v15)  ; v52 = 0, v15 = 0
;;
;; block3:
;;     jump block1(v52, v15)  ; v52 = 0, v15 = 0
;;
;; block1(v48: i64, v49: i32):
;;     v54 = band.i64 v27, v47
;;     v55 = iadd.i64 v1, v54
;;     v56 = iadd v55, v48
;;     v57 = uload8.i32 notrap can_move little v56
;;     v58 = uload8.i32 notrap can_move little v56
;;     v59 = iconst.i32 9
;;     v60 = icmp ugt v57, v59  ; v59 = 9
;;     v61 = uextend.i32 v60
;;     v62 = select v60, v59, v58  ; v59 = 9
;;     v63 = uload8.i32 notrap can_move little v56
;;     v65 = ireduce.i8 v62
;;     store notrap little v65, v56
;;     v66 = band.i64 v6, v47
;;     v67 = iadd.i64 v1, v66
;;     v68 = load.i32 notrap can_move little v67
;;     v69 = icmp ne v68, v13
;;     v70 = uextend.i32 v69
;;     brif v69, block5, block6
;;
;; block4 cold:
;;     jump block2(v48, v49)
;;
;; block5 cold:
;;     v64 = ireduce.i8 v63
;;     store notrap little v64, v56
;;     jump block4
;;
;; block6:
;;     v71 = iconst.i32 3
;;     v72 = select v60, v71, v15  ; v71 = 3, v15 = 0
;;     v73 = iadd.i32 v49, v72
;;     v74 = iconst.i64 1
;;     v75 = iadd.i64 v48, v74  ; v74 = 1
;;     v76 = icmp ne v75, v44
;;     brif v76, block1(v75, v73), block2(v75, v73)
;;
;; block2(v50: i64, v51: i32):
;;     v77 = ireduce.i32 v50
;;     v78 = iadd.i32 v4, v77
;;     v79 = uextend.i64 v78
;;     store notrap little v79, v0
;;     v80 = imul v50, v26  ; v26 = 18
;;     v81 = iconst.i64 228
;;     v82 = icmp uge v50, v81  ; v81 = 228
;;     v83 = uextend.i32 v82
;;     v84 = icmp ne v50, v25  ; v25 = 0
;;     v85 = uextend.i32 v84
;;     v86 = icmp eq v50, v29
;;     v87 = uextend.i32 v86
;;     v88 = band v85, v87
;;     v89 = bor v83, v88
;;     v90 = icmp ne v50, v23
;;     v91 = uextend.i32 v90
;;     v92 = icmp eq v50, v44
;;     v93 = uextend.i32 v92
;;     v94 = band v91, v93
;;     v95 = ireduce.i32 v80
;;     v96 = band v94, v89
;;     v97 = ishl v95, v14  ; v14 = 1
;;     v98 = bor v97, v96
;;     v99 = iconst.i32 14
;;     v100 = imul v77, v99  ; v99 = 14
;;     v101 = iadd v100, v51
;;     return v98, v101
;; }
