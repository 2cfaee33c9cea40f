; Numba's test of a status that could be anything.
; CHECK-COUNT-1: !revertase.raises
; CHECK-COUNT-1: switch
; Live: entry fine
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %negated = sub i64 0, %a
  %status = trunc i64 %negated to i32
  switch i32 %status, label %cleanup [ i32 0, label %fine i32 -2, label %fine ]
fine:
  br label %common.ret
cleanup:
  br label %common.ret
common.ret:
  %result = phi i32 [ %status, %cleanup ], [ 0, %fine ]
  ret i32 %result
}
