; No edge tells the statuses apart, so they are tested before returning.
; CHECK: switch i32 %status
; CHECK-COUNT-1: !revertase.raises
; Live: entry
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %negative = icmp slt i64 %a, 0
  %status = select i1 %negative, i32 1, i32 0
  ret i32 %status
}
