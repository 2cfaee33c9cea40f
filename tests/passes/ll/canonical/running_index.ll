; `k` runs on across the nest, past a guard, and still becomes a function of the two counters.
; CHECK: %trips{{.*}} = select
; CHECK: rows:
; CHECK-COUNT-2: phi
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  br label %rows
rows:
  %i = phi i64 [ 0, %entry ], [ %i.next, %row.done ]
  %k.row = phi i64 [ 3, %entry ], [ %k.after, %row.done ]
  %any = icmp sgt i64 %b, 0
  br i1 %any, label %columns, label %row.done
columns:
  %j = phi i64 [ 0, %rows ], [ %j.next, %columns ]
  %k = phi i64 [ %k.row, %rows ], [ %k.next, %columns ]
  %p = getelementptr double, ptr %memory, i64 %k
  %x = load double, ptr %p
  %y = fmul double %x, %x
  store double %y, ptr %p
  %k.next = add nsw i64 %k, 1
  %j.next = add nuw nsw i64 %j, 1
  %last = icmp eq i64 %j.next, %b
  br i1 %last, label %row.done, label %columns
row.done:
  %k.after = phi i64 [ %k.row, %rows ], [ %k.next, %columns ]
  %i.next = add nsw i64 %i, 1
  %more = icmp slt i64 %i.next, %a
  br i1 %more, label %rows, label %done
done:
  ret i32 0
}
