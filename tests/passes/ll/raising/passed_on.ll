; The callee never returns -2, so a status other than 0 is an exception. Its own `ret`s stay live.
; CHECK: ret i32 %status, !revertase.raises
; CHECK: define internal i32 @g
; CHECK-NOT: !revertase.raises
; Live: entry fine
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %status = call i32 @g(i64 %a)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %fine, label %cleanup
fine:
  store i64 %b, ptr %memory
  br label %common.ret
cleanup:
  store i64 %a, ptr %memory
  br label %common.ret
common.ret:
  ret i32 %status
}

define internal i32 @g(i64 %a) {
  %negative = icmp slt i64 %a, 0
  br i1 %negative, label %raise, label %return
raise:
  ret i32 1
return:
  ret i32 0
}
