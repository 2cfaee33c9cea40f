; A cycle with two ways in gets a header that dispatches to them.
; CHECK: cycle:
; CHECK-NEXT: %counter = phi
; CHECK: phi i1
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %start.left = icmp sgt i64 %a, 2
  br i1 %start.left, label %left, label %right
left:
  %x = phi i64 [ %a, %entry ], [ %y.next, %right ]
  %x.next = add i64 %x, 3
  br label %right
right:
  %y = phi i64 [ %b, %entry ], [ %x.next, %left ]
  %y.next = shl i64 %y, 1
  %more = icmp ult i64 %y.next, 50
  br i1 %more, label %left, label %done
done:
  store i64 %y.next, ptr %memory
  ret i32 0
}
