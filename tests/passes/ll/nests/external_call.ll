; Nothing is known of a call, unless the caller vouches for it.
; CHECK: it calls external code whose calls must keep their order
; CHECK: ignoring @log_item: independent
declare void @log_item(i64)
define i32 @f(ptr %y, i64 %n) {
entry:
  %i.skip = icmp slt i64 %n, 1
  br i1 %i.skip, label %i.done, label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %i.loop ]
  call void @log_item(i64 %i)
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
