; Indexing a tuple in a loop leaves its exit test inside a switch. It is still counted.
; CHECK-NOT: unreachable
; CHECK: icmp ne i64 %counter.next, 3
; CHECK-NOT: unreachable
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %latch ]
  %item = phi i64 [ 7, %entry ], [ %item.next, %latch ]
  %p = getelementptr i64, ptr %memory, i64 %i
  store i64 %item, ptr %p
  switch i64 %i, label %never [ i64 0, label %latch i64 2, label %done i64 1, label %third ]
third:
  br label %latch
latch:
  %item.next = phi i64 [ %a, %loop ], [ %b, %third ]
  %i.next = add nsw i64 %i, 1
  br label %loop
never:
  unreachable
done:
  ret i32 0
}
