; A chain of merged returns, the last of which also stores. Each raising path keeps the store.
; CHECK-COUNT-3: store i64
; CHECK-COUNT-2: !revertase.raises
; CHECK-NOT: switch
; Live: entry second third fine
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %negative = icmp slt i64 %a, 0
  br i1 %negative, label %first.error, label %second
first.error:
  br label %common.ret
second:
  %large = icmp sgt i64 %a, 4
  br i1 %large, label %second.error, label %third
second.error:
  br label %inner.ret
third:
  br label %fine
fine:
  br label %inner.ret
inner.ret:
  %inner = phi i32 [ 1, %second.error ], [ -2, %fine ]
  br label %common.ret
common.ret:
  %status = phi i32 [ -1, %first.error ], [ %inner, %inner.ret ]
  %stored = phi i64 [ %a, %first.error ], [ %b, %inner.ret ]
  store i64 %stored, ptr %memory
  ret i32 %status
}
