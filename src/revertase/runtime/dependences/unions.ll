; The union of two sets: see the passes' `synthesis/dependences.py`, and `Trace` for the state.

%state = type { i64, i64, i64, i64, ptr } ; inputs, unions, capacity, digest, pairs

@revertase_sets_state = internal global ptr null

define void @revertase_sets_open(ptr %state) {
  store ptr %state, ptr @revertase_sets_state
  ret void
}

define float @revertase_sets_union(float %left, float %right) {
entry:
  %a = bitcast float %left to i32
  %b = bitcast float %right to i32
  %is.empty = icmp eq i32 %a, 0
  br i1 %is.empty, label %just.right, label %has.left

has.left:
  %adds.nothing = icmp eq i32 %b, 0
  %is.same = icmp eq i32 %a, %b
  %is.left = or i1 %adds.nothing, %is.same
  br i1 %is.left, label %just.left, label %new

just.left:
  ret float %left

just.right:
  ret float %right

new:
  %state = load ptr, ptr @revertase_sets_state
  %unions.at = getelementptr %state, ptr %state, i64 0, i32 1
  %capacity.at = getelementptr %state, ptr %state, i64 0, i32 2
  %digest.at = getelementptr %state, ptr %state, i64 0, i32 3
  %index = load i64, ptr %unions.at
  %next = add i64 %index, 1
  store i64 %next, ptr %unions.at
  %low = zext i32 %a to i64
  %b.wide = zext i32 %b to i64
  %high = shl i64 %b.wide, 32
  %pair = or i64 %low, %high
  %digest = load i64, ptr %digest.at
  %mixed = xor i64 %digest, %pair
  %product = mul i64 %mixed, -7046029254386353131
  %upper = lshr i64 %product, 29
  %digest.next = xor i64 %product, %upper
  store i64 %digest.next, ptr %digest.at
  %capacity = load i64, ptr %capacity.at
  %fits = icmp slt i64 %index, %capacity
  br i1 %fits, label %keep, label %name

keep:
  %pairs.at = getelementptr %state, ptr %state, i64 0, i32 4
  %pairs = load ptr, ptr %pairs.at
  %slot = getelementptr i64, ptr %pairs, i64 %index
  store i64 %pair, ptr %slot
  br label %name

name:
  %inputs = load i64, ptr %state
  %number = add i64 %inputs, %index
  %short = trunc i64 %number to i32
  %bits = add i32 %short, 8388608
  %set = bitcast i32 %bits to float
  ret float %set
}
